"""Read a JSON Lines file of any size, one row at a time."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

import orjson

from ..config.text import MIB, text_stream
from ..errors import UsageError
from ..wire.untrusted import Json, too_large
from .row_texts import row_texts

_LONGEST_ROW = 16 * MIB
# A caller keeps hundreds of rows, so a small gzip file of huge rows could fill the memory. Past
# the first size, a file may not exceed both this compression ratio and this mean row length.
_ALWAYS_UNPACKED = 32 * MIB
_HIGHEST_RATIO = 50
_LONGEST_MEAN_ROW = MIB // 4


def rows_in(
    path: Path, *, keeps_rows: bool = True, on_broken: Callable[[int], None] | None = None
) -> Iterator[tuple[int, Json]]:
    """Yield each row with its line number. A file whose name ends in .gz is unpacked.

    A caller that discards every row after use can pass `keeps_rows=False` to allow any ratio.
    With `on_broken`, a line that is no row is not refused, and the function gets its number.
    """
    number = rows = size = 0
    try:
        with path.open("rb") as file:
            is_packed = path.suffix == ".gz"
            raw = cast(io.BufferedReader, gzip.GzipFile(fileobj=file)) if is_packed else file
            for number, line in row_texts(text_stream(raw), _LONGEST_ROW):
                if line.isspace():
                    continue
                rows, size = rows + 1, size + sys.getsizeof(line)
                is_heavy = keeps_rows and size > max(_ALWAYS_UNPACKED, rows * _LONGEST_MEAN_ROW)
                if is_heavy and is_packed and size > _HIGHEST_RATIO * path.stat().st_size:
                    raise UsageError(
                        f"{path}: line {number}: its rows are huge, and unpack to over "
                        f"{_HIGHEST_RATIO} times the file's size; if that is right, unpack it first"
                    )
                try:
                    row = _row(f"{path}: line {number}", line)
                except UsageError:
                    if on_broken is None:
                        raise
                    on_broken(number)
                else:
                    yield number, row
    except UnicodeError:
        raise UsageError(f"{path}: it is not UTF-8 after line {number}; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UsageError(f"{path}: it is cut or damaged after line {number}") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def placed_rows(path: Path) -> Iterator[tuple[str, Json]]:
    """Yield each row with a unique name for its place, since an array's rows may share a line."""
    before = 0
    for index, (number, row) in enumerate(rows_in(path), start=1):
        yield f"line {number}" + (f", row {index}" if number == before else ""), row
        before = number


def parsed(text: str | bytes) -> object:
    """Return the JSON value, or None if the text is not JSON."""
    # orjson reserves twelve times the text's size, and refuses the NaN that Python's tools write.
    for loads in (orjson.loads, json.loads) if len(text) < _LONGEST_ROW else (json.loads,):
        with suppress(ValueError, RecursionError):
            return loads(text)
    return None


def _row(place: str, line: str) -> Json:
    if len(line) == _LONGEST_ROW:
        raise UsageError(f"{place}: it is longer than {_LONGEST_ROW / MIB:g} MiB")
    if excess := too_large(line):
        raise UsageError(f"{place}: it is {excess}")
    # Concatenated files have a byte-order mark at the start of each part.
    if not isinstance(row := parsed(line.lstrip("\ufeff")), dict):
        cut = "" if line.endswith("\n") else "; the file may be cut"
        raise UsageError(f"{place}: expected one whole JSON object on each line{cut}")
    return row
