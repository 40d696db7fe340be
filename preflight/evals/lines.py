"""The rows of a JSON Lines file of any size, one at a time."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

import orjson

from ..errors import UsageError
from ..wire.untrusted import Json
from .row_texts import row_texts

_LONGEST_ROW = 16 * 2**20


def rows_in(path: Path) -> Iterator[tuple[int, Json]]:
    """Each with the number of its line. A name that ends in .gz is unpacked."""
    number = 0
    try:
        with gzip.GzipFile(path) if path.suffix == ".gz" else path.open("rb") as raw:
            utf16 = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = io.TextIOWrapper(raw, "utf-16" if utf16 else "utf-8-sig")
            for number, line in row_texts(text, _LONGEST_ROW):
                if not line.isspace():
                    yield number, _row(f"{path}: line {number}", line)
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
    """None for what is no JSON. Python's tools write NaN, which only Python's parser reads."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return None


def _row(place: str, line: str) -> Json:
    if len(line) == _LONGEST_ROW:
        raise UsageError(f"{place}: it is longer than {_LONGEST_ROW >> 20} MiB")
    # Files that were joined have a byte-order mark at each seam.
    if not isinstance(row := parsed(line.lstrip("\ufeff")), dict):
        cut = "" if line.endswith("\n") else "; the file may be cut"
        raise UsageError(f"{place}: expected one whole JSON object on each line{cut}")
    return row
