"""Bring what an earlier release stored up to today's format.

To change a format, raise its version, and add a function under the old version that rewrites
a table of that version as one of the next. Files on disk are never rewritten.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Final

from .document import SCHEMA_VERSION

Table = dict[str, Any]
Migration = Callable[[Table], Table]

JOURNAL_FORMAT: Final = 1
RESULT_MIGRATIONS: dict[int, Migration] = {}
JOURNAL_MIGRATIONS: dict[int, Migration] = {}


class DamagedError(ValueError):
    """No release wrote this."""


class NewerError(ValueError):
    """A later release wrote this, and it may well be sound."""


def migrate_result(table: object) -> Table:
    if not isinstance(table, dict):
        raise DamagedError("it is not a JSON object")
    version = _number_in(table.get("schema_version"))
    if version == (current := _number_in(SCHEMA_VERSION)):
        return table
    migrated = _migrate(table, version, current, RESULT_MIGRATIONS)
    # A summary holds its tiers' results, each with a version of its own.
    if isinstance(migrated.get("tiers"), list):
        migrated["tiers"] = [migrate_result(part) for part in migrated["tiers"]]
    return migrated | {"schema_version": SCHEMA_VERSION}


def migrate_journal(table: object) -> Table:
    if not isinstance(table, dict) or type(version := table.get("format", 1)) is not int:
        raise DamagedError("it has no format of ours")
    return _migrate(table, version, JOURNAL_FORMAT, JOURNAL_MIGRATIONS) | {"format": JOURNAL_FORMAT}


def _number_in(schema_version: object) -> int:
    if match := re.fullmatch(r"serve-preflight/([0-9]{1,9})", str(schema_version)):
        return int(match[1])
    raise DamagedError("it has no schema_version of ours")


def _migrate(
    table: Table, version: int, current: int, migrations: Mapping[int, Migration]
) -> Table:
    if version > current:
        raise NewerError(f"its format, {version}, is newer than this release reads")
    for step in range(version, current):
        if step not in migrations:
            raise DamagedError(f"no release wrote its format, {version}")
        try:
            table = migrations[step](table)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamagedError(f"it is not a whole file of format {step}: {error!r}") from None
    return table
