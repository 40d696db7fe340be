"""Prove that a turn of the history was dropped or moved, without relying on a clever model."""

from dataclasses import dataclass
from itertools import pairwise

import orjson

from ..send.target import Target
from ..wire.reply import Reply
from ..wire.untrusted import Json, dumps
from .causes import listed_in
from .script import Code
from .session import Played, Session

# It goes inside a code's sentence, where it adds the same number of tokens every time.
_PADDING = " that we all must keep in mind for now"
_LEAST_PADDING_TOKENS = 4
_DROPPED = {"tool": "tool-result-dropped", "opening": "prompt-part-lost"}


@dataclass(frozen=True)
class Loss:
    code: str
    message: str
    replies: list[Reply]


async def rendered_prompt(target: Target, reply: Reply) -> str | None:
    """Return a chat reply's prompt as text, if the engine shows it."""
    if reply.api != "chat":
        return None
    with target.watchdog.while_alive():
        served = await target.engine.read_prompt(target.client, reply)
    return served.text if len(served.token_ids or ()) == served.tokens else None


async def find_loss(session: Session, listing: Played) -> Loss | None:
    """Explain the codes that the last answer lacks, or has in the wrong order."""
    codes, listed = session.script.codes, listed_in(listing.reply)
    missing = [code for code in codes if code.value not in listed]
    swapped = _swapped(codes, {value: index for index, value in enumerate(listed)})
    if not (missing or swapped):
        return None
    if text := await rendered_prompt(session.caller.target, listing.reply):
        if absent := next((code for code in missing if str(code) not in text), None):
            proof = "the serve's rendered prompt lacks it"
            is_cut = await _is_cut_to_fit(session, absent)
            return _dropped(session, absent, proof, listing.reply, is_cut=is_cut)
        places = {code.value: text.find(str(code)) for code in codes if str(code) in text}
        if pair := _swapped(codes, places):
            return _reordered(pair, "the serve's rendered prompt shows it", listing.reply)
    elif missing and (loss := await prove_dropped(session, listing, missing)):
        return loss
    if swapped and len(missing) < len(codes) / 5:
        return await _prove_reordered(session, listing, swapped)
    return None


def _swapped(codes: list[Code], places: dict[str, int]) -> tuple[Code, Code] | None:
    """An engine may move the preamble, and a model may list its own notes apart."""
    found = [c for c in codes if c.value in places and c.holder not in ("opening", "call")]
    return next(((a, b) for a, b in pairwise(found) if places[a.value] > places[b.value]), None)


def edited(request: Json, changes: dict[str, str], most: int = -1) -> Json:
    """Replace each text in the body, at most this many times."""
    text = dumps(request["body"])
    for old, new in changes.items():
        text = text.replace(old, new, most)
    return request | {"body": orjson.loads(text)}


async def _count(session: Session, turn: Played, codes: list[Code]) -> Reply:
    """Count the turn's prompt, with the sentences of these codes padded."""
    padded = {str(code): str(code).replace(" is", f"{_PADDING} is") for code in codes}
    return await session.caller.count(edited(turn.sent, padded, 1))


async def prove_dropped(session: Session, last: Played, missing: list[Code]) -> Loss | None:
    """Pad the sentences of the missing codes, and find one whose padding adds no tokens."""
    # The user's last message is the least likely to be lost, so it shows what one padding adds.
    newest = next(code for code in reversed(session.script.codes) if code.holder == "user")
    bare, once = await _count(session, last, []), await _count(session, last, [newest])
    if not (bare.prompt_tokens and once.prompt_tokens):
        return None
    base, step = bare.prompt_tokens, once.prompt_tokens - bare.prompt_tokens
    if step < _LEAST_PADDING_TOKENS:
        # A serve that leaves cached tokens out of its usage shows no growth either.
        if base < (last.reply.prompt_tokens or 0) or not await _has_stopped_growing(session, base):
            return None
        proof = f"more words take the prompt from {base:,} to {once.prompt_tokens:,} tokens"
        return _dropped(session, missing[0], proof, last.reply, once, is_cut=True)

    async def lacks_any(codes: list[Code]) -> Reply | None:
        reply = await _count(session, last, codes)
        is_short = reply.prompt_tokens and reply.prompt_tokens - base < step * (len(codes) - 0.5)
        return reply if is_short else None

    suspects = [code for code in missing if code != newest]
    if not (suspects and await lacks_any(suspects)):
        return None
    while len(suspects) > 1:
        half = len(suspects) // 2
        suspects = suspects[:half] if await lacks_any(suspects[:half]) else suspects[half:]
    if (padded := await lacks_any(suspects)) is None:
        return None
    proof = f"more words there take the prompt from {base:,} to {padded.prompt_tokens:,} tokens"
    is_cut = await _is_cut_to_fit(session, suspects[0])
    return _dropped(session, suspects[0], proof, last.reply, padded, is_cut=is_cut)


async def _prove_reordered(
    session: Session, listing: Played, pair: tuple[Code, Code]
) -> Loss | None:
    """Leave only these two codes. A model that errs gives them in one order, whichever is first."""
    values = [session.script.number(), session.script.number()]
    for first, second in (values, values[::-1]):
        changes = dict.fromkeys(map(str, session.script.codes), "")
        changes |= {str(pair[0]): f"The code is {first}.", str(pair[1]): f"The code is {second}."}
        request = edited(listing.sent, changes, 1)
        body = session.caller.capped(request["body"], session.cap_for(request, listing.step))
        reply = (await session.caller.send(request | {"body": body})).reply
        if listed_in(reply) != [second, first]:
            return None
    proof = "the model lists them so, also with no other codes and with their values exchanged"
    return _reordered(pair, proof, listing.reply, reply)


def _is_over_the_limit(session: Session) -> bool:
    limit = session.caller.target.identity.context_limit
    return bool(limit and session.caller.estimate(session.played[-1].sent) > limit * 1.2)


async def _has_stopped_growing(session: Session, tokens: int) -> bool:
    """Return whether the serve cuts prompts at this length, whatever limit it advertises."""
    if _is_over_the_limit(session):
        return True
    before = session.played[-2].reply.prompt_tokens or 0
    if abs(tokens - before) >= _LEAST_PADDING_TOKENS:
        return False
    # A serve that gives every request the same count has cut nothing.
    return 0 < ((await session.caller.show(None)).prompt_tokens or 0) < tokens / 2


async def _is_cut_to_fit(session: Session, code: Code) -> bool:
    """Return whether the window explains a loss. It does not if a turn that fits has it too."""
    caller = session.caller
    if not (_is_over_the_limit(session) and (limit := caller.target.identity.context_limit)):
        return False
    for turn in reversed(session.played):
        if caller.estimate(turn.sent) < limit * 0.8 and str(code) in dumps(turn.sent):
            bare, padded = await _count(session, turn, []), await _count(session, turn, [code])
            return not bare.prompt_tokens or bare.prompt_tokens != padded.prompt_tokens
    return True


def _dropped(session: Session, code: Code, proof: str, *replies: Reply, is_cut: bool) -> Loss:
    finding = _DROPPED.get(code.holder, "history-dropped")
    if is_cut:
        finding = "context-truncated"
    elif code.holder == "opening" and code == next(
        first for first in session.script.codes if first.holder == "opening"
    ):
        finding = "system-dropped"
    return Loss(finding, f"{code.place} no longer reaches the model: {proof}", [*replies])


def _reordered(pair: tuple[Code, Code], proof: str, *replies: Reply) -> Loss:
    seen = f"{pair[1].place} comes before {pair[0].place}"
    if pair[0].place == pair[1].place:
        seen = f"{pair[0].place} has changed places with another"
    return Loss("history-reordered", f"{seen}: {proof}", [*replies])
