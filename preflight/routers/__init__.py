"""One module a router: its config format, and what it says of who answered."""

from ..wire.untrusted import as_dict
from .base import RouterKind, Routes
from .litellm import LiteLlmRouter
from .tiers_toml import TiersToml

ROUTERS: tuple[RouterKind, ...] = (LiteLlmRouter(), TiersToml())


def read_routes(tables: object) -> Routes | None:
    """None for a config in no format that we know."""
    return next(filter(None, (router.routes(as_dict(tables)) for router in ROUTERS)), None)
