"""One module a router: its config format, and what it says of who answered."""

import os
from collections.abc import Mapping

from ..wire.untrusted import as_dict
from .base import RouterKind, Routes
from .litellm import LiteLlmRouter
from .sglang import SglangRouter
from .tiers_toml import TiersToml

ROUTERS: tuple[RouterKind, ...] = (LiteLlmRouter(), SglangRouter(), TiersToml())


def read_routes(tables: object, variables: Mapping[str, str] = os.environ) -> Routes | None:
    """None for a config in no format that we know."""
    read = (router.routes(as_dict(tables), variables) for router in ROUTERS)
    return next(filter(None, read), None)
