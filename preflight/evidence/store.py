"""The evidence folder: <tier>/<run id>/<file>, with the newest finished one at <tier>/<file>."""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import ValidationError

from ..errors import UsageError
from .document import Document
from .files import require_writable, write_atomic
from .migrations import DamagedError, NewerError, migrate_result
from .privacy import PRIVATE_MODE, holds_prompts
from .replay import Replay
from .run import Run

D = TypeVar("D", bound=Document)
_RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{4}")


class UnreadableError(UsageError):
    """A result file is missing, damaged, or of a newer format."""


def encode(document: Document) -> bytes:
    return document.model_dump_json(indent=2).encode() + b"\n"


def write(path: Path, document: Document, *, durable: bool = True) -> None:
    """Write a result. Only its owner can read one that holds users' prompts."""
    write_atomic(path, encode(document), mode=_mode_of(document), durable=durable)


def _mode_of(document: Document) -> int | None:
    return PRIVATE_MODE if holds_prompts(document) else None


def read_table(path: Path) -> dict[str, Any]:
    """Read a result file of any kind and migrate it, without validating its keys."""
    try:
        return migrate_result(orjson.loads(path.read_bytes()))
    except OSError as error:
        raise UnreadableError(f"{path}: {error.strerror}") from None
    except orjson.JSONDecodeError:
        raise UnreadableError(f"{path}: damaged: it is not valid JSON") from None
    except DamagedError as error:
        raise UnreadableError(f"{path}: damaged: {error}") from None
    except NewerError as error:
        raise UnreadableError(f"{path}: {error}; upgrade preflight") from None


def read(kind: type[D], path: Path, *, without: tuple[str, ...] = ()) -> D:
    """Read a result file. `without` names bulky lists that the caller does not need."""
    table = read_table(path)
    for key in without:
        table.pop(key, None)
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UnreadableError(f"{path}: damaged: {key}: {first['msg']}") from None


@dataclass(frozen=True)
class Store:
    root: Path

    def begin(self, document: Document) -> None:
        """Give the result a folder and write it. Begun before its work, a killed run shows."""
        started = document.started_at.astimezone(UTC)
        document.run_id = f"{started:%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(2)}"
        require_writable(self.newest_path(type(document), document.tier))
        try:
            self.folder(document).mkdir()
            if isinstance(document, Run | Replay) and holds_prompts(document):
                (self.folder(document) / "requests").mkdir(0o700)
            self.save(document)
        except OSError as error:
            raise UsageError(f"can't write {self.path(document)}: {error.strerror}") from None

    def save(self, document: Document) -> None:
        data, mode = encode(document), _mode_of(document)
        write_atomic(self.path(document), data, mode=mode)
        if document.finished_at:
            write_atomic(self.newest_path(type(document), document.tier), data, mode=mode)

    def folder(self, document: Document) -> Path:
        return self.root / document.tier / document.run_id

    def path(self, document: Document) -> Path:
        return self.folder(document) / document.FILE_NAME

    def newest_path(self, kind: type[Document], tier: str) -> Path:
        return self.root / tier / kind.FILE_NAME

    def tiers(self) -> list[str]:
        folders = self.root.iterdir() if self.root.is_dir() else ()
        return sorted(folder.name for folder in folders if self.run_folders(folder.name))

    def run_folders(self, tier: str) -> list[Path]:
        """Return the tier's run folders, oldest first. Run ids sort by time."""
        folder = self.root / tier
        entries = folder.iterdir() if folder.is_dir() else ()
        return sorted(entry for entry in entries if _RUN_ID.fullmatch(entry.name))

    def newest_first(self, kind: type[Document], tier: str) -> Iterator[Path]:
        for folder in reversed(self.run_folders(tier)):
            if (path := folder / kind.FILE_NAME).exists():
                yield path
