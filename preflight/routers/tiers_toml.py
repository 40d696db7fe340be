"""A router whose TOML has [[router.tiers]] rows, and [router.model_routes] for their aliases."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..wire.untrusted import Json, as_dict, as_dicts
from .base import Backend, RouterKind, Routes, as_name, digest_of, resolved, variable_in


class TiersToml(RouterKind):
    def routes(self, tables: Json, variables: Mapping[str, str]) -> Routes | None:
        router = as_dict(tables.get("router"))
        if "tiers" not in router:
            return None
        backends = [
            Backend(
                as_name(row.get("id")),
                resolved(row.get("base_url"), variables),
                resolved(row.get("model"), variables),
                url_variable=variable_in(row.get("base_url")),
                digest=digest_of(row),
            )
            for row in as_dicts(router["tiers"])
        ]
        return Routes(backends, dict(_dotted(as_dict(router.get("model_routes")))))


def _dotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Flatten dotted keys, since TOML reads a bare `llm.fast = ...` as nested tables."""
    for key, value in table.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _dotted(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield f"{prefix}{key}", value
