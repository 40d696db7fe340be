"""Read logs in bounded memory, and join the input of a batch with its output."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ..evals.lines import rows_in
from ..wire.untrusted import Json, dumps

_BATCH_INPUT, _BATCH_OUTPUT = {"body", "params"}, {"response", "result", "error"}

Skip = Callable[[str, str], None]


class Row(NamedTuple):
    file: str
    # This is FILE:LINE, or FILE:LINE:N for the Nth row of a line. `replay` accepts it.
    name: str
    fields: Json


def named_rows(path: Path, skip: Skip) -> Iterator[Row]:
    def skip_line(number: int) -> None:
        skip(f"{path}:{number}", "it is not one whole JSON object")

    file, line, within = str(path), 0, 0
    for number, fields in rows_in(path, keeps_rows=False, on_broken=skip_line):
        line, within = number, within + 1 if number == line else 1
        yield Row(file, f"{file}:{line}:{within}" if within > 1 else f"{file}:{line}", fields)


def joined_rows(paths: Sequence[Path], skip: Skip) -> Iterator[Row]:
    """Yield each row. The two halves of a batch's request come as one, under its input's name."""
    # With no name, SQLite uses a private temporary file, and only once its cache is full.
    with closing(sqlite3.connect("")) as waiting:
        waiting.execute("CREATE TABLE half (id, is_input, row)")
        waiting.execute("CREATE INDEX by_id ON half (id, is_input)")
        for path in paths:
            for row in named_rows(path, skip):
                keys = row.fields.keys()
                is_input = not _BATCH_INPUT.isdisjoint(keys)
                is_output = not _BATCH_OUTPUT.isdisjoint(keys)
                if "custom_id" not in keys or "request" in keys or is_input == is_output:
                    yield row
                elif whole := _with_other_half(waiting, row, is_input):
                    yield whole
        for is_input, text in waiting.execute("SELECT is_input, row FROM half"):
            row = Row(*json.loads(text))
            if is_input:
                yield row
            else:
                skip(row.name, "its request is in none of the files; add the batch's input")


def _with_other_half(waiting: sqlite3.Connection, row: Row, is_input: bool) -> Row | None:
    """Batches may reuse their ids, so each half is joined with the oldest that is waiting."""
    key = dumps(row.fields["custom_id"])
    query = "SELECT rowid, row FROM half WHERE id = ? AND is_input = ? ORDER BY rowid LIMIT 1"
    if (found := waiting.execute(query, (key, not is_input)).fetchone()) is None:
        waiting.execute("INSERT INTO half VALUES (?, ?, ?)", (key, is_input, json.dumps(row)))
        return None
    waiting.execute("DELETE FROM half WHERE rowid = ?", found[:1])
    other = Row(*json.loads(found[1]))
    request, reply = (row, other) if is_input else (other, row)
    return request._replace(fields=request.fields | reply.fields)
