"""Find what in a client's request makes it fail, and whether the model is to blame."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher

from ..generate.parts import CAPS, HISTORY, STREAMING, SYSTEM, TOOLS, Parts
from ..send.sample import Sample
from ..wire.exchange import ABANDONED
from ..wire.reply import Reply
from ..wire.request import Turn
from ..wire.untrusted import Json
from .script import LISTING, TOOL, TOOL_DESCRIPTION, Code, tool_schema
from .session import TOKENS_A_CODE, Played, Session, problems_of

THINKING = "thinking"
# Any client sends these, and other checks try them. A fault that needs no more keeps its own code.
ORDINARY_PARTS = {TOOLS, SYSTEM, HISTORY, STREAMING, THINKING}
_MOST_REQUESTS = 48
_ALIKE = 0.6
_CAPABLE = 0.8


async def refused_parts(session: Session, turn: Played) -> list[str] | None:
    """Name the parts without which the request is no longer refused in the same way."""

    def words(reply: Reply) -> str:
        return re.sub(r"\d+", "", str(reply))[:120]

    def is_alike(sample: Sample) -> bool:
        reply, first = sample.reply, turn.reply
        if reply.failure in (None, ABANDONED) or reply.status != first.status:
            return False
        return SequenceMatcher(None, words(reply), words(first)).ratio() >= _ALIKE

    return await _needed_parts(session, turn, is_alike)


async def breaking_parts(session: Session, turn: Played, code: str | None) -> list[str] | None:
    """Name the parts without which the reply is free of `code`, or else makes its call."""

    def is_alike(sample: Sample) -> bool:
        if code:
            return any(problem.code == code for problem in problems_of(sample))
        return sample.reply.ok and bool(sample.reply.asked.tools) and not sample.reply.calls

    # A fault that comes and goes would seem to depend on whatever was removed when it went.
    if not is_alike(await session.caller.send(_with_our_cap(session, turn))):
        return None
    return await _needed_parts(session, turn, is_alike)


async def ask_plainly(session: Session) -> Sample:
    """Send the session's first question with our one tool, and nothing of the client's."""
    step, caller = session.steps[0], session.caller
    function = {"name": TOOL, "description": TOOL_DESCRIPTION}
    tool = {"function": function | {"parameters": tool_schema({})}}
    fields: Json = {"messages": [Turn("user", step.instruction).message]}
    fields |= {"tools": [{"type": "function"} | tool]} if step.wanted else {}
    fields |= {"stream": True} if session.profile.fields.get("stream") else {}
    return await caller.ask(fields, caller.cap(512))


async def is_capable(session: Session) -> bool:
    """Return whether the model can list the codes, in the session or from a transcript of it."""
    last, codes = session.played[-1], session.script.codes
    if last.step.is_listing and _lists_most(last.reply, codes):
        return True
    turns = last.reply.asked.turns
    transcript = "\n".join(" ".join([turn.text, *map(str, turn.calls)]) for turn in turns)
    fields = {"messages": [Turn("user", f"{transcript}\n\n{LISTING}").message]}
    cap = session.caller.cap(session.caller.estimate(last.sent), TOKENS_A_CODE * len(codes))
    return _lists_most((await session.caller.ask(fields, cap)).reply, codes)


def listed_in(reply: Reply) -> list[str]:
    return list(dict.fromkeys(re.findall(r"(?<!\d)\d{5}(?!\d)", reply.text)))


def _lists_most(reply: Reply, codes: list[Code]) -> bool:
    values = [code.value for code in codes if code.holder not in ("opening", "call")]
    listed = [value for value in listed_in(reply) if value in values]
    return SequenceMatcher(None, values, listed, autojunk=False).ratio() >= _CAPABLE


def _with_our_cap(session: Session, turn: Played) -> Json:
    cap = session.cap_for(turn.sent, turn.step)
    return turn.sent | {"body": session.caller.capped(turn.sent["body"], cap)}


async def _needed_parts(
    session: Session, turn: Played, is_alike: Callable[[Sample], bool]
) -> list[str] | None:
    caller, is_refusal = session.caller, turn.ends_session
    request = turn.sent if is_refusal else _with_our_cap(session, turn)
    parts, body = Parts(request), request["body"]
    if is_refusal:
        # Only a stream can be left as soon as it is accepted, so others need the small cap.
        own = next((f"`{key}` of {body[key]:,}" for key in CAPS if body.get(key)), "no token cap")
        for name in (own, STREAMING) if body.get("stream") else (own,):
            parts.add(name, ("body",), lambda body: caller.capped(body, 16))
    elif turn.reply.reasoning:
        parts.add(THINKING, ("body",), lambda body: body | caller.thinking_off())

    async def still_fails(smaller: Json) -> bool:
        hang_up = (lambda reply: bool(reply.delta_times)) if is_refusal else None
        return is_alike(await caller.send(smaller, hang_up))

    return await parts.needed(still_fails, _MOST_REQUESTS)
