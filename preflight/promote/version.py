"""One version of the router's config: its own file, and the files that it includes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ..config.text import decoded, read_bytes
from ..routers import read_routes
from ..routers.base import Routes
from ..routers.files import LARGEST_FILE, UnparsedError, load
from .journal import digest


@dataclass(frozen=True)
class Version:
    name: Path
    data: bytes
    tables: Any = None
    included: dict[Path, bytes] = field(default_factory=dict)
    # Why the router could not load it.
    flaw: str | None = None

    @classmethod
    def read(cls, path: Path, live: Path, kept: Mapping[Path, bytes] = {}) -> Self:
        """Read `path` as the router would if it were the file `live`, with the `kept` includes."""
        data = read_bytes(path, LARGEST_FILE)
        try:
            return cls(path, data, *load(live, decoded(data), path, kept))
        except UnparsedError as error:
            return cls(path, data, flaw=str(error))

    @cached_property
    def routes(self) -> Routes | None:
        return read_routes(self.tables)

    @property
    def text(self) -> str:
        return decoded(self.data)

    @property
    def included_digests(self) -> dict[str, str]:
        """Return the digests by absolute path, since the next command may run in another folder."""
        return {str(path.absolute()): digest(data) for path, data in self.included.items()}

    @property
    def digest(self) -> str:
        """Return the file's SHA-256. With includes, hash the digests of all the files in order."""
        digests = [digest(data) for data in (self.data, *self.included.values())]
        return digest("".join(digests).encode()) if self.included else digests[0]
