"""Read and write record files: JSON Lines, CSV, and the results of other tools."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any, TextIO, TypeVar

import orjson

from ...config.text import text_stream
from ...errors import UsageError
from ...evidence.files import require_writable, write_atomic
from ...evidence.latency import Record
from ...wire import untrusted
from ...wire.untrusted import Json, as_dict
from . import tools
from .cells import CellError, column_name
from .columns import Records
from .table import READ, RecordsBuilder

T = TypeVar("T")
_REQUIRED = ("start", "status", "ttft_ms")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_BATCH = 1000
_LONGEST_CELL = 2**24  # The gaps of a long reply outgrow the default.
_BLANK = re.compile(r"\s*(?:$|#|//|```)")
_SPREADSHEET_ERROR = re.compile(r"#N/A|#NV|#[A-Z/0]+[!?]")


def read_records(path: Path) -> Records:
    try:
        with _open(path) as file:
            return _read(file)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{path}: {error}") from None


def write_records(path: Path, records: Iterable[Record]) -> None:
    """Write CSV if the name ends in .csv, and otherwise JSON Lines."""
    if path.suffix.lower() != ".csv":
        write_atomic(path, "".join(f"{row.model_dump_json()}\n" for row in records).encode())
        return
    text = io.StringIO()
    writer = csv.DictWriter(text, list(Record.model_fields), lineterminator="\n")
    writer.writeheader()
    writer.writerows(record.model_dump() for record in records)
    write_atomic(path, text.getvalue().encode())


def require_replaceable(path: Path) -> None:
    """Refuse to overwrite a file that we did not write, such as a log meant for `replay`."""
    require_writable(path)
    if not path.is_file() or not path.stat().st_size:
        return
    with _open(path) as file:
        first = file.readline().strip()
    if list(Record.model_fields) not in (first.split(","), list(as_dict(untrusted.parse(first)))):
        raise UsageError(f"`records` would overwrite {path}; to send its load, use `replay`")


def _open(path: Path) -> TextIO:
    # Only ASCII matters in a record, so a title in a Windows code page does no harm.
    return text_stream(path.open("rb"), errors="replace")


def _read(file: TextIO) -> Records:
    head = list(islice(file, _TITLE_ROWS))
    lines = chain(head, file)
    first = next((line.strip() for line in head if not _BLANK.match(line)), "")
    if first.startswith("PK\x03\x04"):
        raise ValueError("it is a workbook; export it as CSV")
    if not first.startswith(("{", "[")):
        return _read_csv(head, lines) if first else RecordsBuilder().records()
    if isinstance(row := _json(first), dict) and not isinstance(row.get("data"), list):
        if not tools.runs_in(row):
            return _read_objects("line", _json_lines(lines))
        return _read_run([run for _, line in _json_lines(lines) for run in tools.runs_in(line)])
    whole = _json(text := "".join(lines))
    if runs := tools.runs_in(as_dict(whole)):
        return _read_run(runs)
    if isinstance(rows := as_dict(whole).get("data", whole), list):
        return _read_objects("record", enumerate(map(as_dict, rows), start=1))
    return _read_objects("line", _json_lines(text.split("\n")))


def _json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        # Python's own json module writes NaN for a missing figure, and Infinity for no limit.
        plain = re.sub(r"NaN|-?Infinity", "null", text).lstrip("\ufeff")
        return _json(plain) if plain != text else None


def _json_lines(lines: Iterable[str]) -> Iterator[tuple[int, Json]]:
    for number, line in enumerate(lines, start=1):
        if isinstance(row := _json(line), dict):
            yield number, row
        elif not _BLANK.match(line):
            raise ValueError(f"line {number}: it is not one whole JSON object")


def _read_run(runs: list[Json]) -> Records:
    if len(runs) > 1:
        count = "two" if len(runs) == 2 else len(runs)
        raise ValueError(
            f"it holds {count} runs, and an arm is one; keep each in a file of its own"
        )
    run = tools.read_run(runs[0])
    records = _read_objects("request", enumerate(run.rows, start=1), required=())
    return replace(records, seconds=run.seconds, dated=run.dated, concurrency=run.concurrency)


def _read_objects(
    unit: str, rows: Iterable[tuple[int, Json]], required: Sequence[str] = _REQUIRED
) -> Records:
    table, logs_failures = RecordsBuilder(), False
    for batch in _batches(_in_our_fields(unit, iter(rows))):
        numbers, objects = zip(*batch, strict=True)
        logs_failures |= any(row.get(tools.HAS_STATUS, True) for row in objects)
        columns: dict[str, list[Any]] = {}
        for key in set().union(*objects):
            if (name := column_name(key)) in READ:
                cells = list(map(dict.get, objects, repeat(key)))
                # Files that were joined may spell a name in two ways.
                if earlier := columns.get(name):
                    cells = [
                        old if new is None else new for old, new in zip(earlier, cells, strict=True)
                    ]
                columns[name] = cells
        for name in required:
            _require(name, unit, batch, columns)
        _add(table, unit, numbers, columns)
    return replace(table.records(), logs_failures=logs_failures)


def _in_our_fields(unit: str, rows: Iterator[tuple[int, Json]]) -> Iterator[tuple[int, Json]]:
    first = list(islice(rows, 1))
    if not first or not (read := tools.row_reader(first[0][1])):
        yield from chain(first, rows)
        return
    for number, row in chain(first, rows):
        try:
            if ours := read(row):
                yield number, ours
        except ValueError as error:
            raise ValueError(f"{unit} {number}: {error}") from None


def _require(
    name: str, unit: str, batch: list[tuple[int, Json]], columns: Mapping[str, list[Any]]
) -> None:
    """Refuse a row that lacks the key, which is probably misspelt. A null is allowed."""
    cells = columns.get(name) or [None] * len(batch)
    if None not in cells:
        return
    for index in (index for index, cell in enumerate(cells) if cell is None):
        number, row = batch[index]
        is_excused = name == "ttft_ms" and str(columns["status"][index]).strip().lower() != "ok"
        if not is_excused and name not in map(column_name, row):
            raise ValueError(f"{unit} {number}: it has no {name}")


def _add(
    table: RecordsBuilder, unit: str, numbers: Sequence[int], columns: Mapping[str, Sequence[Any]]
) -> None:
    try:
        table.add(columns)
    except CellError as error:
        raise ValueError(f"{unit} {numbers[error.index]}: {error}") from None


def _batches(rows: Iterator[T]) -> Iterator[list[T]]:
    while batch := list(islice(rows, _BATCH)):
        yield batch


def _read_csv(head: list[str], lines: Iterator[str]) -> Records:
    csv.field_size_limit(_LONGEST_CELL)
    skipped, delimiter = _find_header(head)
    reader = csv.reader(islice(lines, skipped, None), delimiter=delimiter, skipinitialspace=True)
    header = [column_name(heading) for heading in next(reader)]
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise ValueError(f"the column {twice} comes twice")
    batches = _csv_batches(header, reader, skipped)
    if "ttft_ms" not in header:
        rows = (pair for batch in batches for pair in zip(*batch, strict=True))
        return _read_objects("line", ((n, dict(zip(header, row, strict=True))) for n, row in rows))
    table = RecordsBuilder(is_csv=True, decimal_comma=delimiter == ";")
    for numbers, cells in batches:
        _add(table, "line", numbers, dict(zip(header, zip(*cells, strict=True), strict=True)))
    return table.records()


def _csv_batches(
    header: list[str], reader: Any, skipped: int
) -> Iterator[tuple[Sequence[int], Sequence[list[str]]]]:
    """Yield line numbers and the rows that hold a record, padded to the header's width."""
    width, start = len(header), header.index("start" if "ttft_ms" in header else "start_time")
    read = skipped + reader.line_num
    for rows in _batches(reader):
        before, read = read, skipped + reader.line_num
        # Most batches were written by a program, and need no row-by-row cleaning.
        if read - before == len(rows) and set(map(len, rows)) == {width}:
            starts = list(map(itemgetter(start), rows))
            if min(starts) >= "0" and max(starts) < ":" and min(map(itemgetter(0), rows)) >= "$":
                yield range(before + 1, read + 1), rows
                continue
        ends = accumulate(1 + "".join(row).count("\n") for row in rows)
        kept = [
            (before + end, _as_wide(row, width, before + end))
            for end, row in zip(ends, rows, strict=True)
            if "".join(row).strip() and not _is_comment(row)
        ]
        # Concatenated files repeat the header.
        if kept := [pair for pair in kept if not _is_heading(pair[1][start], header[start])]:
            yield [number for number, _ in kept], [row for _, row in kept]


def _is_comment(row: list[str]) -> bool:
    is_record = len(row) > 1 and _SPREADSHEET_ERROR.fullmatch(row[0])
    return row[0].startswith(("#", "```")) and not is_record


def _as_wide(row: list[str], width: int, line: int) -> list[str]:
    if any(map(str.strip, row[width:])):
        raise ValueError(f"line {line}: it has more cells than the header; quote decimal commas")
    return (row + [""] * width)[:width]


def _is_heading(cell: str, name: str) -> bool:
    return not cell[:1].isdigit() and column_name(cell) == name


def _find_header(head: list[str]) -> tuple[int, str]:
    """Return the number of lines above the header, and the delimiter."""
    candidates = [
        (set(map(column_name, line.split(delimiter))), number, delimiter)
        for number, line in enumerate(head)
        for delimiter in _DELIMITERS
    ]
    for names, number, delimiter in candidates:
        if names.issuperset(_REQUIRED) or names.issuperset(tools.SPEND_COLUMNS):
            return number, delimiter
    nearest = max((names for names, *_ in candidates), key=lambda names: len(names & {*_REQUIRED}))
    lacking = ", ".join(name for name in _REQUIRED if name not in nearest)
    raise ValueError(f"it is not JSON Lines, and as CSV it lacks the columns {lacking}")
