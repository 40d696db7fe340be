"""Included files, which preflight never writes, and so can't put back."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from ..evidence.codes import finding
from ..evidence.document import Finding
from ..routers.base import Routes
from .edits import NO_ROUTES, Edits, describe
from .journal import Journal, JournalEntry, digest
from .version import Version


def unrestored(journal: Journal, change: JournalEntry, route: str | None) -> Iterator[Finding]:
    """Report the included files that have changed. It is a failure if that misdirects traffic."""
    copies = {
        name: shlex.join(["cp", str(journal.kept(version)), name])
        for name, version in change.old_included.items()
        if not Path(name).is_file() or digest(Path(name).read_bytes()) != version
    }
    if change.early_serves:
        # The kept copies were made after the edit, so they would restore nothing.
        copies = {name: copy for name, copy in copies.items() if not Path(name).is_file()}
    if harms := list(dict.fromkeys(_harms(journal, change, route or ""))):
        seen = f"an included file has been edited, so the old config {' and '.join(harms)}"
        how = "".join(f" The kept copy: `{copy}`." for copy in copies.values())
        fix = f"Undo that edit, then roll back or reload the router.{how}"
        yield finding("include-not-restored", seen, effect="fails", fix=fix)
        return
    for name, copy in copies.items():
        seen = f"{name} has changed since the old config was live"
        yield finding("include-not-restored", seen, fix=f"To restore it: `{copy}`, and reload.")


def _harms(journal: Journal, change: JournalEntry, route: str) -> Iterator[str]:
    """Say what the old config, with today's included files, fails to undo of the promotion."""
    if not change.old_included or (now := _routes(journal, change.old, {})) is None:
        return
    edits = Edits(_routes(journal, change.old, change.old_included) or now, now)
    promoted = _routes(journal, change.new, change.new_included) or NO_ROUTES
    rows = [row for row in edits.serves if row in promoted.backends]
    if change.early_serves:
        rows += [row for row in now.weighted(route) if any(map(row.is_at, change.early_serves))]
    else:
        rows += edits.serves_of(route)
    for row in rows:
        yield f"still has {describe(row)}"
    # A route that has moved from an included file to the main one would be in neither.
    live = _routes(journal, change.new, {}) or NO_ROUTES
    for name in filter(live.of, edits.removed):
        yield f"no longer has {name!r}"


def _routes(journal: Journal, version: str, included: dict[str, str]) -> Routes | None:
    """Read a kept config with the kept copies that `included` names, and other files as on disk."""
    if not (path := journal.kept(version)).is_file():
        return None
    on_disk = Version.read(path, journal.live)
    return Version.read(path, journal.live, journal.included(on_disk.included, included)).routes
