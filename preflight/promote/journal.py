"""The live router config, its kept versions, and a journal that survives SIGKILL.

All of it lies in a private folder beside the live file: old configs hold secrets, and every
tier and evidence folder that shares a router must share its journal.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson
from pydantic import BaseModel, ValidationError

from ..errors import UsageError
from ..evidence.files import write_atomic
from ..evidence.migrations import JOURNAL_FORMAT, DamagedError, NewerError, migrate_journal


class LockedError(Exception):
    pass


class JournalEntry(BaseModel):
    tier: str
    old: str
    new: str
    # The digests of the files that each config included at the time, by path.
    old_included: dict[str, str] = {}
    new_included: dict[str, str] = {}
    # Serves that an included file named already, though the running router did not use them yet.
    early_serves: list[str] = []
    # Whether the tier's route answered before the change.
    route_worked: bool = True

    @property
    def changed_anything(self) -> bool:
        before, after = (self.old, self.old_included), (self.new, self.new_included)
        return before != after or bool(self.early_serves)


class JournalState(BaseModel):
    format: int = JOURNAL_FORMAT
    # Set while the router may be running anything but a config that was seen to work.
    pending: JournalEntry | None = None
    promotions: list[JournalEntry] = []


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Journal:
    def __init__(self, live: Path) -> None:
        self.live = live
        self._folder = live.with_name(f".{live.name}.preflight")
        self._file = self._folder / "journal.json"
        self.state = JournalState()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the live file's folder. Using no lock file means that a dry run creates nothing."""
        descriptor = os.open(self.live.resolve().parent, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LockedError from None
            self.state = self._read()
            yield
        finally:
            os.close(descriptor)

    def kept(self, version: str) -> Path:
        return self._folder / f"{version[:16]}{self.live.suffix}"

    def keep(self, data: bytes) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        (self._folder / ".gitignore").write_text("*\n")
        write_atomic(self.kept(digest(data)), data, mode=0o600)

    def begin(self, change: JournalEntry) -> None:
        """Mark a change as pending. Until `commit` or `settle`, recovery restores `change.old`."""
        self.state.pending = change
        self._write()

    def last_change(self) -> JournalEntry | None:
        """Return the last promotion that changed the config, since others left nothing to undo."""
        changes = reversed(self.state.promotions)
        return next((change for change in changes if change.changed_anything), None)

    def begin_undoing(self) -> None:
        while not (change := self.state.promotions.pop()).changed_anything:
            pass
        self.begin(change)

    def last_included(self, paths: Iterable[Path]) -> dict[Path, bytes]:
        """Return the last promotion's copies of these included files."""
        digests = self.state.promotions[-1].new_included if self.state.promotions else {}
        return self.included(paths, digests)

    def included(self, paths: Iterable[Path], digests: dict[str, str]) -> dict[Path, bytes]:
        """Return the kept copies of those files that have a digest."""
        copies = {path: self.kept(digests.get(str(path.absolute()), "none")) for path in paths}
        return {path: copy.read_bytes() for path, copy in copies.items() if copy.is_file()}

    def install(self, version: str) -> None:
        data = self.kept(version).read_bytes()
        if digest(data) != version:
            raise OSError(f"{self.kept(version)} has been altered")
        write_atomic(self.live, data)

    def commit(self) -> None:
        assert self.state.pending
        self.state.promotions.append(self.state.pending)
        self.settle()

    def settle(self) -> None:
        self.state.pending = None
        self._write()

    def _write(self) -> None:
        write_atomic(self._file, self.state.model_dump_json(indent=2).encode())

    def _read(self) -> JournalState:
        try:
            table = orjson.loads(self._file.read_bytes())
            return JournalState.model_validate(migrate_journal(table))
        except FileNotFoundError:
            return JournalState()
        except NewerError as error:
            raise UsageError(f"{self._file}: {error}; upgrade preflight") from None
        except (orjson.JSONDecodeError, DamagedError, ValidationError):
            raise UsageError(
                f"{self._file} is damaged; check the live config, and delete it"
            ) from None
