"""A router's rows and routes, and the base class that each kind of router extends."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from ..config.urls import same_serve
from ..wire.client import Client
from ..wire.reply import Reply
from ..wire.untrusted import Json

_APIS = {"embedding": "embeddings", "completion": "completions"}
_DEEPEST = 30


@dataclass(frozen=True)
class Backend:
    """One row of a router's config. A value is None if the file does not determine it."""

    route: str
    base_url: str | None
    # The name that the serve is asked for.
    model: str | None
    # The router appends its route to `base_url` as it stands, and adds no /v1.
    takes_url_as_is: bool = False
    # Somebody else runs it, and charges for each request.
    hosted: bool = False
    # What it is for, where the row says.
    mode: str | None = None
    window: int | None = None
    # The variables that hold its address and its key.
    url_variable: str | None = None
    key_variable: str | None = None
    has_written_key: bool = False
    key: str | None = field(default=None, repr=False)
    # The name of a credential that it uses, and that the file does not define.
    stored_credential: str | None = None
    # False where the router translates to an API that no check speaks.
    speaks_openai: bool = True
    # False where the router would skip the row, because its model names no provider.
    has_provider: bool = True
    # Traffic is split by the first of these figures that any row of the route sets.
    weights: tuple[float, ...] = ()
    # Only the rows with the lowest order get traffic, until they fail.
    order: int | None = None
    # A model name that selects this row alone.
    id: str | None = None
    # A digest of everything that the config says about it.
    digest: str = ""

    @property
    def api(self) -> str:
        return _APIS.get(self.mode or "", self.mode or "chat")

    def is_at(self, url: str | None) -> bool:
        return bool(url and self.base_url and same_serve(self.base_url, url))


@dataclass(frozen=True)
class Routes:
    backends: list[Backend]
    aliases: dict[str, str] = field(default_factory=dict)
    # False where more routes may come from a database.
    complete: bool = True
    # Pairs of a route and its fallback. The route "*" stands for every route.
    fallbacks: tuple[tuple[str, str], ...] = ()
    # A digest of the settings that apply to every row.
    shared_digest: str = ""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(row.route for row in self.backends), *self.aliases]))

    def of(self, route: str) -> list[Backend]:
        route = self.aliases.get(route, route)
        exact = [row for row in self.backends if row.route == route]
        patterns = [row for row in self.backends if fnmatchcase(route, row.route)]
        return exact or [replace(row, route=route, model=None) for row in patterns]

    def weighted(self, route: str) -> list[Backend]:
        """Return the route's rows, without those that a weight of zero has drained."""
        rows = self.of(route)
        return [row for row, weight in zip(rows, _weights(rows), strict=True) if weight]

    def share(self, route: str, url: str) -> float:
        """Return the fraction of the route's requests that go to `url` while all rows work."""
        rows = self.of(route)
        first = min((row.order for row in rows if row.order is not None), default=None)
        rows = [row for row in rows if row.order == first]
        weights = _weights(rows)
        own = sum(weight for row, weight in zip(rows, weights, strict=True) if row.is_at(url))
        return own / sum(weights) if own else 0


def _weights(rows: list[Backend]) -> Sequence[float]:
    for figures in zip(*(row.weights for row in rows), strict=True):
        if any(figures):
            return figures
    return [1] * len(rows)


class RouterKind:
    # Where the running router lists its backends.
    backends_path = ""

    def routes(self, tables: Json, variables: Mapping[str, str]) -> Routes | None:
        """Return where a config sends each route, or None if it is not in this router's format."""
        return None

    async def running(self, client: Client, listing: Json, route: str | None) -> Routes | None:
        """Read what `backends_path` gave. Return None if this kind of router did not write it."""
        return None

    async def names_backends(self, client: Client) -> bool:
        """Return whether this kind of router runs there, and names the backend in a header."""
        return False

    def model_asked(self, reply: Reply) -> str | None:
        """Return the model name that the router sent to its backend, if the reply shows it."""
        return None


def as_name(value: object) -> str:
    """Return a scalar as text. Lists and tables give "": YAML aliases can expand to gigabytes."""
    return str(value) if isinstance(value, str | int | float) else ""


def as_number(value: object) -> float:
    """Read a figure that may be quoted. Anything that is not a positive number counts as 0."""
    try:
        number = float(as_name(value))
    except (ValueError, OverflowError):
        return 0
    return number if 0 < number < 1e18 else 0


def digest_of(tables: object, variables: Mapping[str, str] = {}) -> str:
    """Hash part of a config. A YAML alias is hashed once, however often it is used."""
    known: dict[int, str] = {}

    def visit(value: object, depth: int) -> str:
        if not isinstance(value, dict | list):
            return repr(variables.get(variable_in(value) or "", value))
        if id(value) not in known and depth < _DEEPEST:
            known[id(value)] = ""
            items = value.items() if isinstance(value, dict) else enumerate(value)
            parts = sorted(f"{key!r}: {visit(item, depth + 1)}" for key, item in items)
            known[id(value)] = hashlib.sha256(repr(parts).encode()).hexdigest()
        return known.get(id(value), "")

    return visit(tables, 0)


def variable_in(value: object) -> str | None:
    match = re.fullmatch(r"os\.environ/([A-Za-z_]\w*)", as_name(value), re.ASCII)
    return match[1] if match else None


def resolved(value: object, variables: Mapping[str, str]) -> str | None:
    if (text := as_name(value)).startswith("os.environ/"):
        return variables.get(text.removeprefix("os.environ/"))
    return text
