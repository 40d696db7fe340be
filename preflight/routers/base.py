"""What we need to know of a router. Each kind overrides what it can tell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from ..wire.client import Client
from ..wire.reply import Reply
from ..wire.untrusted import Json

_APIS = {"embedding": "embeddings", "completion": "completions"}


@dataclass(frozen=True)
class Backend:
    """One row. A value is None where the file does not settle it."""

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
    # The variables that hold its address and its key. A key's value is never read.
    url_variable: str | None = None
    key_variable: str | None = None
    has_written_key: bool = False

    @property
    def api(self) -> str:
        return _APIS.get(self.mode or "", self.mode or "chat")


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
        return exact or [replace(each, route=route, model=None) for each in patterns]


class RouterKind:
    # Where the running router lists its backends.
    backends_path = ""

    def routes(self, tables: Json, variables: Mapping[str, str]) -> Routes | None:
        """Where a config sends each route; None where it is not in this router's format."""
        return None

    def backends(self, listing: Json, route: str | None) -> list[Backend] | None:
        """The route's rows in what `backends_path` gave; None where this kind did not write it."""
        return None

    async def names_backends(self, client: Client) -> bool:
        """Whether this kind of router runs there, and will say in a header who answered."""
        return False

    def model_asked(self, reply: Reply) -> str | None:
        """The name under which it asked its backend, where the reply tells."""
        return None


def as_name(value: object) -> str:
    """Never a list or a table, whose YAML aliases can spell out to gigabytes."""
    return str(value) if isinstance(value, str | int | float) else ""


def variable_in(value: object) -> str | None:
    match = re.fullmatch(r"os\.environ/([A-Za-z_]\w*)", as_name(value), re.ASCII)
    return match[1] if match else None


def resolved(value: object, variables: Mapping[str, str]) -> str | None:
    if (text := as_name(value)).startswith("os.environ/"):
        return variables.get(text.removeprefix("os.environ/"))
    return text
