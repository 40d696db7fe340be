"""Read where a router's config sends each route."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from . import units
from .secrets import MASK

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_FROM_ENVIRONMENT = "os.environ/"
_PLAIN_SEGMENT = re.compile(r"|v\d\w{0,6}|api|openai|chat|completions")
# LiteLLM's providers that post to api_base + /chat/completions, and where each finds a missing one.
_OPENAI_PROVIDERS = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "custom_openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "hosted_vllm": ("HOSTED_VLLM_API_BASE",),
    "openai_like": ("OPENAI_LIKE_API_BASE",),
    "llamafile": ("LLAMAFILE_API_BASE",),
    "lm_studio": ("LM_STUDIO_API_BASE",),
}
_URL_VARIABLES = _OPENAI_PROVIDERS | dict.fromkeys(("ollama", "ollama_chat"), ("OLLAMA_API_BASE",))


@dataclass(frozen=True)
class Backend:
    """One row. A value is None where the file does not settle it."""

    route: str
    base_url: str | None
    # The name that the serve is asked for.
    model: str | None
    # The router appends its route to `base_url` as it stands, and adds no /v1.
    takes_url_as_is: bool = False


@dataclass(frozen=True)
class Routes:
    backends: list[Backend]
    aliases: dict[str, str] = field(default_factory=dict)
    # False where more routes may come from a database.
    complete: bool = True

    def of(self, route: str) -> list[Backend]:
        route = self.aliases.get(route, route)
        exact = [each for each in self.backends if each.route == route]
        patterns = [each for each in self.backends if fnmatchcase(route, each.route)]
        return exact or [Backend(route, e.base_url, None, e.takes_url_as_is) for e in patterns]


def read_routes(config: object) -> Routes | None:
    """LiteLLM's tables, or those of [[router.tiers]]; None for any other format."""
    tables = _table(config)
    if tables.keys() & {"model_list", "general_settings", "litellm_settings", "router_settings"}:
        return _LiteLlm(tables).routes()
    router = _table(tables.get("router"))
    if "tiers" not in router:
        return None
    backends = [
        Backend(_name(row.get("id")), _resolved(row.get("base_url")), _resolved(row.get("model")))
        for row in _rows(router["tiers"])
    ]
    return Routes(backends, dict(_dotted(_table(router.get("model_routes")))))


def same_serve(one: str, other: str) -> bool:
    """Whether two spellings of a URL reach the same API."""
    return _address(one) == _address(other)


def shown(url: str) -> str:
    """A URL from a router's config or headers, with no part that could be a secret."""
    scheme, rest = _without_credentials(url)
    host, *path = rest.split("/")
    # What follows an @ may as well be the end of a query's value.
    if "@" in url.partition("?")[2]:
        return scheme + MASK
    return scheme + "/".join([host, *(s if _PLAIN_SEGMENT.fullmatch(s) else MASK for s in path)])


class _LiteLlm:
    def __init__(self, tables: dict[str, Any]) -> None:
        self._tables = tables
        own = _table(tables.get("environment_variables"))
        self._variables = dict(os.environ) | {key: _name(value) for key, value in own.items()}
        self._settings = _table(tables.get("router_settings"))
        self._credentials = {
            _name(row.get("credential_name")): _table(row.get("credential_values"))
            for row in _rows(tables.get("credential_list"))
        }

    def routes(self) -> Routes:
        aliases = _table(self._settings.get("model_group_alias"))
        in_database = _table(self._tables.get("general_settings")).get("store_model_in_db")
        in_database = in_database or self._variables.get("STORE_MODEL_IN_DB")
        return Routes(
            [self._backend(row) for row in _rows(self._tables.get("model_list"))],
            {key: _name(_table(value).get("model", value)) for key, value in aliases.items()},
            complete=_name(in_database).lower() in ("", "false"),
        )

    def _backend(self, row: dict[str, Any]) -> Backend:
        given = _table(self._settings.get("default_litellm_params")) | _table(
            row.get("litellm_params")
        )
        model = _resolved(given.get("model"), self._variables)
        provider = _name(given.get("custom_llm_provider")) or (model or "").partition("/")[0]
        served = model and model.removeprefix(f"{provider}/")
        url = self._url(given, provider)
        return Backend(_name(row.get("model_name")), url, served, provider in _OPENAI_PROVIDERS)

    def _url(self, given: dict[str, Any], provider: str) -> str | None:
        credential = _name(given.get("litellm_credential_name"))
        for table in (given, self._credentials.get(credential, {})):
            if url := table.get("api_base") or table.get("base_url"):
                return _resolved(url, self._variables)
        if (credential and credential not in self._credentials) or not provider:
            return None
        if provider not in _URL_VARIABLES:
            return "the provider's own API"
        return next(filter(None, map(self._variables.get, _URL_VARIABLES[provider])), None)


def _dotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """To TOML, a bare `llm.fast = ...` is a table within a table."""
    for key, value in table.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _dotted(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield f"{prefix}{key}", value


def _without_credentials(url: str) -> tuple[str, str]:
    scheme = match[0] if (match := re.match(r"[A-Za-z+]{1,20}://", url)) else ""
    return scheme, re.split("[?#]", url.removeprefix(scheme).rpartition("@")[2], maxsplit=1)[0]


def _address(url: str) -> object:
    try:
        parts = urlsplit(units.base_url("".join(_without_credentials(url))))
    except ValueError:
        return url
    host = "localhost" if parts.hostname in _LOOPBACK else parts.hostname
    return parts.scheme, host, parts.port or {"http": 80, "https": 443}[parts.scheme], parts.path


def _resolved(value: object, variables: dict[str, str] | None = None) -> str | None:
    if (text := _name(value)).startswith(_FROM_ENVIRONMENT):
        return (variables or os.environ).get(text.removeprefix(_FROM_ENVIRONMENT))
    return text


def _name(value: object) -> str:
    """Never a list or a table, whose YAML aliases can spell out to gigabytes."""
    return str(value) if isinstance(value, str | int | float) else ""


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _rows(value: object) -> list[dict[str, Any]]:
    return [_table(row) for row in value] if isinstance(value, list) else []
