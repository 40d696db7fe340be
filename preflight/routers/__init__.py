"""One module a router: its config format, and what it says of who answered."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..config.text import read_text
from ..wire.untrusted import as_dict
from .base import RouterKind, Routes
from .files import LARGEST_FILE, load
from .litellm import LiteLlmRouter
from .sglang import SglangRouter
from .tiers_toml import TiersToml

ROUTERS: tuple[RouterKind, ...] = (LiteLlmRouter(), SglangRouter(), TiersToml())


def read_routes(tables: object, variables: Mapping[str, str] = os.environ) -> Routes | None:
    """Return a config's routes, or None if its format is unknown."""
    read = (router.routes(as_dict(tables), variables) for router in ROUTERS)
    return next(filter(None, read), None)


def routes_in_file(path: Path, variables: Mapping[str, str] = os.environ) -> Routes | None:
    tables, _ = load(path, read_text(path, LARGEST_FILE))
    return read_routes(tables, variables)
