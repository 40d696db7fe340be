"""Record files: JSON Lines, CSV, and the JSON of `vllm bench serve --save-detailed`."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import orjson

from ...errors import UsageError
from ...evidence.files import require_writable, write_atomic
from ...evidence.latency import Record
from ...wire import shapes
from .cells import REQUIRED, Cells, column_name, is_day_first, is_in_days
from .columns import Records, Row

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_LONGEST_CELL = 2**24  # The gaps of a long reply outgrow the default.
_FIELDS = set(Record.model_fields)
_BLANK = re.compile(r"\s*(?:$|#|//|```)")
_DECIMAL_COMMA = re.compile(r"\d,(?:\d{1,2}|\d{4,})\s*$")


def read_records(path: Path) -> Records:
    try:
        with _open(path) as file:
            records = Records.of_rows(_rows(file))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{path}: {error}") from None
    if not len(records):
        raise UsageError(f"{path}: it holds no records")
    return records


def write_records(path: Path, records: Iterable[Record]) -> None:
    """As CSV where the name ends in .csv, and otherwise as JSON Lines."""
    if path.suffix.lower() != ".csv":
        write_atomic(path, "".join(f"{each.model_dump_json()}\n" for each in records).encode())
        return
    text = io.StringIO()
    writer = csv.DictWriter(text, list(Record.model_fields), lineterminator="\n")
    writer.writeheader()
    writer.writerows(each.model_dump() for each in records)
    write_atomic(path, text.getvalue().encode())


def require_replaceable(path: Path) -> None:
    """Someone who meant --replay must not lose their production log to --records."""
    require_writable(path)
    if not path.is_file() or not path.stat().st_size:
        return
    with _open(path) as file:
        first = file.readline().strip()
    if list(Record.model_fields) not in (first.split(","), list(shapes.table(shapes.parse(first)))):
        raise UsageError(f"--records would overwrite {path}; to send its load, use --replay")


def _open(path: Path) -> TextIO:
    raw = path.open("rb")
    utf16 = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only ASCII matters in a record, so a title in a Windows code page does no harm.
    return io.TextIOWrapper(raw, "utf-16" if utf16 else "utf-8-sig", errors="replace")


def _rows(file: TextIO) -> Iterator[Row]:
    opening = list(islice(file, _TITLE_ROWS))
    lines = chain(opening, file)
    first = next((line.strip() for line in opening if not _BLANK.match(line)), "")
    if first.startswith("PK\x03\x04"):
        raise ValueError("it is a workbook; export it as CSV")
    if not first.startswith(("{", "[")):
        return _csv_rows(opening, lines) if first else iter(())
    if first.startswith("{") and "start" in map(column_name, shapes.table(shapes.parse(first))):
        return _parsed(Cells(), _json_lines(lines))
    text = "".join(lines)
    whole = shapes.parse(text)
    if isinstance(whole, list):
        rows = enumerate(map(shapes.table, whole), start=1)
        return _parsed(Cells(), ((f"record {n}", _named(row)) for n, row in rows))
    if isinstance(whole, dict) and ("ttfts" in whole or "completed" in whole):
        return _parsed(Cells(), _vllm_bench(whole))
    return _parsed(Cells(), _json_lines(text.split("\n")))


def _parsed(cells: Cells, places: Iterable[tuple[str, Mapping[str, object]]]) -> Iterator[Row]:
    for place, named in places:
        try:
            yield cells.row(named)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None


def _named(table: Mapping[str, object]) -> Mapping[str, object]:
    if table.keys() <= _FIELDS:
        return table
    return {column_name(key): value for key, value in table.items()}


def _json_lines(lines: Iterable[str]) -> Iterator[tuple[str, Mapping[str, object]]]:
    for number, line in enumerate(lines, start=1):
        if _BLANK.match(line):
            continue
        try:
            # Python's own json module writes NaN for a missing figure.
            table = orjson.loads(line.replace("NaN", "null").lstrip("\ufeff"))
        except orjson.JSONDecodeError:
            table = None
        if not isinstance(table, dict):
            raise ValueError(f"line {number}: it is not one whole JSON object")
        yield f"line {number}", _named(table)


def _csv_rows(opening: list[str], lines: Iterator[str]) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    skipped, delimiter = _find_header(opening)
    reader = csv.reader(islice(lines, skipped, None), delimiter=delimiter, skipinitialspace=True)
    header = [column_name(heading) for heading in next(reader)]
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise ValueError(f"the column {twice} comes twice")
    rows = []
    for row in reader:
        if not any(map(str.strip, row)) or row[0].startswith(("#", "```")):
            continue
        place = f"line {skipped + reader.line_num}"
        if any(map(str.strip, row[len(header) :])):
            raise ValueError(f"{place}: it has more cells than the header; quote decimal commas")
        named = dict(zip(header, chain(row, [""] * len(header)), strict=False))
        if named["status"].strip().lower() != "status":  # The header of a file joined on.
            rows.append((place, named))
    times = (row.get(name, "") for _, row in rows for name in ("ttft_ms", "itl_ms", "start"))
    cells = Cells(
        decimal_comma=delimiter == ";" or any(map(_DECIMAL_COMMA.search, times)),
        day_first=is_day_first(starts := [row["start"] for _, row in rows]),
        in_days=is_in_days(starts),
    )
    return _parsed(cells, rows)


def _find_header(opening: list[str]) -> tuple[int, str]:
    """How many lines stand above the header, and what divides its cells."""
    missing, number, delimiter = min(
        (
            (set(REQUIRED) - set(map(column_name, line.split(delimiter))), number, delimiter)
            for number, line in enumerate(opening)
            for delimiter in _DELIMITERS
        ),
        key=lambda candidate: len(candidate[0]),
    )
    if missing:
        lacking = ", ".join(name for name in REQUIRED if name in missing)
        raise ValueError(f"it is not JSON Lines, and as CSV it lacks the columns {lacking}")
    return number, delimiter


def _vllm_bench(result: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, object]]]:
    if "ttfts" not in result:
        raise ValueError("it has no single requests; run vllm bench serve with --save-detailed")
    try:
        columns = [result[key] for key in ("ttfts", "itls", "errors", "input_lens", "output_lens")]
        # Older releases keep no start times; their arrays are in the order of sending.
        starts = result.get("start_times") or range(len(result["ttfts"]))
        for number, row in enumerate(zip(starts, *columns, strict=True), start=1):
            start, ttft, gaps, error, prompt, output = row
            named = {
                "start": start,
                "status": "error" if error or not ttft else "ok",
                "ttft_ms": (ttft or 0) * 1000,
                "gaps_ms": [gap * 1000 for gap in gaps or ()],
                "prompt_tokens": prompt,
                "output_tokens": output,
            }
            yield f"request {number}", named
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"its arrays are not those of vllm bench serve: {error!r}") from None
