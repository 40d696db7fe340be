"""Read where a router's config sends each route."""

import os
import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from . import units

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_FROM_ENVIRONMENT = "os.environ/"


class UnparsedError(ValueError):
    """The file is not the YAML or TOML that its name promises."""


@dataclass(frozen=True)
class Backend:
    """One row. A value is None where the file does not settle it."""

    route: str
    base_url: str | None
    model: str | None
    # LiteLLM writes the provider before the model's name, which may itself hold a slash.
    prefixed: bool = False

    @property
    def served_name(self) -> str | None:
        return self.model.split("/", 1)[-1] if self.model and self.prefixed else self.model


@dataclass(frozen=True)
class Routes:
    backends: list[Backend]
    aliases: dict[str, str] = field(default_factory=dict)
    # False where more routes may come from elsewhere.
    complete: bool = True

    def of(self, route: str) -> list[Backend]:
        route = self.aliases.get(route, route)
        exact = [each for each in self.backends if each.route == route]
        patterns = [each for each in self.backends if fnmatchcase(route, each.route)]
        return exact or [Backend(route, each.base_url, None) for each in patterns]


def parse(path: Path, text: str) -> Any:
    """The file as tables, or None for a format that we don't know. Errors quote none of it."""
    import yaml

    try:
        if path.suffix.lower() == ".toml":
            return tomllib.loads(text)
        return yaml.safe_load(text)
    except tomllib.TOMLDecodeError as error:
        raise UnparsedError(f"{path} is not valid TOML: {error}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        if path.suffix.lower() not in (".yaml", ".yml"):
            return None
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        raise UnparsedError(f"{path} is not valid YAML{line}") from None


def read_routes(path: Path, text: str) -> Routes | None:
    """LiteLLM's YAML, or TOML with [[router.tiers]]; None for any other format."""
    tables = _table(parse(path, text))
    if "model_list" in tables:
        return _litellm(tables)
    if "tiers" in _table(tables.get("router")):
        rows = _rows(tables["router"]["tiers"])
        return Routes(
            [
                Backend(str(r.get("id")), _text(r.get("base_url")), _text(r.get("model")))
                for r in rows
            ]
        )
    return None


def same_serve(one: str, other: str) -> bool:
    """Whether two spellings of a URL reach the same API."""
    return _address(one) == _address(other)


def shown(url: str) -> str:
    """A URL from a router's config or headers, without any credentials in it."""
    scheme, _, rest = url.rpartition("://")
    return f"{scheme}://" * bool(scheme) + rest.rpartition("@")[2].partition("?")[0]


def _litellm(tables: dict[str, Any]) -> Routes:
    backends = []
    for row in _rows(tables["model_list"]):
        given = _table(row.get("litellm_params"))
        # With no api_base, the route goes to a provider's cloud.
        url = _text(given.get("api_base") or given.get("base_url") or "the provider's own API")
        prefixed = "custom_llm_provider" not in given
        backends.append(
            Backend(str(row.get("model_name")), url, _text(given.get("model")), prefixed)
        )
    aliases = _table(_table(tables.get("router_settings")).get("model_group_alias"))
    names = {key: str(_table(value).get("model", value)) for key, value in aliases.items()}
    return Routes(backends, names, complete="include" not in tables)


def _address(url: str) -> object:
    try:
        parts = urlsplit(units.base_url(shown(url)))
    except ValueError:
        return url
    host = "localhost" if parts.hostname in _LOOPBACK else parts.hostname
    return parts.scheme, host, parts.port or {"http": 80, "https": 443}[parts.scheme], parts.path


def _text(value: object) -> str | None:
    text = "" if value is None else str(value)
    if text.startswith(_FROM_ENVIRONMENT):
        return os.environ.get(text.removeprefix(_FROM_ENVIRONMENT))
    return text


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _rows(value: object) -> list[dict[str, Any]]:
    return [_table(row) for row in value] if isinstance(value, list) else []
