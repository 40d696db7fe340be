"""Detect a serve that a request has left in a bad state, where replies no longer stop."""

from typing import NamedTuple

from ..wire.reply import Problem, Reply
from .session import Session

_TRIES = 2
_SHORT_PROMPT = 200


class Stuck(NamedTuple):
    problem: Problem
    reply: Reply


async def no_longer_stops(session: Session) -> Stuck | None:
    """Send the run's first short request again, with far more room than it needed."""
    recorder = session.recorder
    stopped = [reply for reply in recorder.replies if reply.ok and reply.finish_reason == "stop"]
    short = (
        r for r in stopped if r.api == session.target.api and (r.prompt_tokens or 0) < _SHORT_PROMPT
    )
    if (first := next(short, None)) is None:
        return None
    needed = first.output_tokens or len(first.reasoning + first.content)
    # One thought can be many times as long as another on the same prompt.
    cap = max(4 * needed + 64, session.target.token_cap(64, first.prompt_tokens or _SHORT_PROMPT))
    request = first.asked.with_fields({"max_tokens": cap})
    for _ in range(_TRIES):
        if (again := await session.sender.ask(request, "survival")).finish_reason != "length":
            return None
    last = max(stopped, key=lambda reply: reply.sent_at)
    [number], source = recorder.ids(last), recorder.source_of(last)
    message = (
        f"a request that ended after {needed} tokens now runs to a cap of {cap}: {again}. "
        f"The last that ended by itself was request {number}, of {source and source.name}"
    )
    return Stuck(Problem("serve-stuck", message), again)
