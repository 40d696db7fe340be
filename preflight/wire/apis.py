"""Which APIs a serve speaks, going by the cheapest request of each."""

import re

import anyio

from .protocols import PROTOCOLS
from .reply import Problem, Reply
from .target import Target, fresh_prompt

_NO_SUCH_ROUTE = (404, 405, 501)
# Some engines have every route, and refuse those that are not for the model that they hold.
_NOT_FOR_THIS_MODEL = re.compile(
    r"does not support (the )?(chat|completion|generat|embedding|rerank|responses|messages)"
    r"|not appear to be an embedding|logits computation|does not support `(embed|rerank)`"
    r"|(is|is not|for) an? (embedding|re-?rank\w*) model",
    re.IGNORECASE,
)
_PATIENCE_S = 60


def lacks_api(reply: Reply) -> bool:
    """The serve says that it has no such API. One that has it, and is broken, does not count."""
    if reply.failure is None or reply.failure.code != "http-error":
        return False
    return reply.status in _NO_SUCH_ROUTE or bool(_NOT_FOR_THIS_MODEL.search(reply.failure.message))


async def spoken_by(target: Target) -> list[str]:
    """The APIs that answer, in the order of `PROTOCOLS`."""
    spoken = []
    for api in PROTOCOLS:
        asked = target.over(api)
        with anyio.move_on_after(target.tier.timeout or _PATIENCE_S):
            reply = await asked.ask(asked.short_request(fresh_prompt(), max_tokens=1))
            if reply.failure is None or reply.failure.code == "numbers-invalid":
                spoken.append(api)
    return spoken


async def api_in_place_of_chat(target: Target) -> str | None:
    """For a serve that says it has no chat: the first API that it does have."""
    with anyio.move_on_after(target.tier.timeout or _PATIENCE_S):
        if lacks_api(await target.ask(target.short_request(fresh_prompt(), max_tokens=1))):
            return next(iter(await spoken_by(target)), None)
    return None


def not_served(refused: Reply, spoken: list[str]) -> Problem:
    has = f"it answers by {', '.join(spoken)}"
    return Problem("api-not-served", f"the serve has no {refused.api} API ({refused}); {has}")
