"""Ask a running router for its rows, and work out how to reach one of them."""

import math

from ..wire.client import Client
from . import ROUTERS
from .base import Backend, Routes

# A row with a share s of the traffic is missed by 10/s random tries once in 20,000 times.
_TRIES_A_ROW = 10
_MOST_TRIES = 2000


class WithheldError(Exception):
    """The router has a list of its rows, and does not give it."""


async def running_routes(client: Client, route: str | None) -> Routes | None:
    """Return None if the router keeps no list, or is not running.

    A router that has no route names of its own lists its workers under `route`.
    """
    withheld = []
    for kind in (kind for kind in ROUTERS if kind.backends_path):
        reply = await client.fetch(kind.backends_path)
        if (routes := await kind.running(client, reply.json, route)) is not None:
            return routes
        if reply.status in (401, 403, 429) or (reply.status or 0) >= 500:
            withheld.append(f"{kind.backends_path} answers HTTP {reply.status}")
    if withheld:
        raise WithheldError(withheld[0])
    return None


async def listed_routes(client: Client, route: str | None) -> Routes | None:
    """Return the running router's rows, for a caller that can do without them."""
    try:
        return await running_routes(client, route)
    except WithheldError:
        return None


def ids_of(row: Backend, running: Routes | None) -> list[str]:
    """Return the model names that select this row of the config in the running router."""
    return [
        listed.id
        for listed in (running.of(row.route) if running else [])
        if listed.id
        and row.model in (None, listed.model)
        and (listed.is_at(row.base_url) or not (row.base_url and listed.base_url) or row.hosted)
    ]


def tries_for(share: float) -> int:
    """Return how many requests it may take until the router picks a row with this share."""
    return min(math.ceil(round(_TRIES_A_ROW / share, 6)), _MOST_TRIES)
