"""Which APIs a serve speaks, going by the cheapest request of each."""

import re
from contextlib import suppress

import anyio

from ..config.tier import Tier
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Problem, Reply
from ..wire.unreachable import UnreachableError
from .connect import discover
from .sender import Sender
from .target import Target

NO_SUCH_ROUTE = (404, 405, 501)
# Some engines have every route, and refuse those that are not for the model that they hold.
_NOT_FOR_THIS_MODEL = re.compile(
    r"does not support (the )?(chat|completion|generat|embedding|rerank|responses|messages)"
    r"|not appear to be an embedding|logits computation|does not support `(embed|rerank)`"
    r"|(is|is not|for) an? (embedding|re-?rank\w*) model",
    re.IGNORECASE,
)
_PATIENCE_S = 60


def lacks_api(reply: Reply) -> bool:
    """Return whether the serve says that it has no such API. A broken API does not count."""
    if reply.failure is None or reply.failure.code != "http-error":
        return False
    return reply.status in NO_SUCH_ROUTE or bool(_NOT_FOR_THIS_MODEL.search(reply.failure.message))


async def spoken_by(target: Target) -> list[str]:
    """Return the APIs that answer, in the order of `PROTOCOLS`."""
    spoken = []
    for api in PROTOCOLS:
        with anyio.move_on_after(target.tier.timeout or _PATIENCE_S):
            reply = await Sender(target.over(api)).probe()
            if reply.failure is None or reply.failure.code == "numbers-invalid":
                spoken.append(api)
    return spoken


async def api_in_place_of_chat(target: Target) -> str | None:
    """Return the first API that answers, if the serve says that it has no chat API."""
    with anyio.move_on_after(target.tier.timeout or _PATIENCE_S):
        if lacks_api(await Sender(target).probe()):
            return next(iter(await spoken_by(target)), None)
    return None


async def over_its_own_api(tier: Tier) -> Tier:
    """Switch a bare URL with no chat API to its own. An unreachable serve is reported later."""
    with suppress(UnreachableError):
        if tier.api_is_a_guess and (api := await api_in_place_of_chat(await discover(tier))):
            return tier.over(api)
    return tier


def not_served(refused: Reply, spoken: list[str]) -> Problem:
    has = f"it answers by {', '.join(spoken)}"
    return Problem("api-not-served", f"the serve has no {refused.api} API ({refused}); {has}")
