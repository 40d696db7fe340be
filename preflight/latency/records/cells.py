"""Read columns of numbers, from cells as programs and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import orjson

from ..statistics import Floats

T = TypeVar("T")
_EMPTY = {"", "null", "none", "nan", "na", "n/a", "-"}
_SPACES = re.compile(r"[\s']")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
_THREE_DECIMALS = re.compile(r"\.\d{3}\s")
# Nanoseconds since 1970 are the largest figures that a record holds.
_LARGEST = 1e19
# A SQL export may fold the case of LiteLLM's camelCase columns, which joins their words.
_CASE_FOLDED = {
    "starttime": "start_time",
    "completionstarttime": "completion_start_time",
    "endtime": "end_time",
}


class CellError(ValueError):
    """A cell can't be read without guessing. `index` is its place in the column."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


@lru_cache(maxsize=256)
def column_name(heading: str) -> str:
    """Normalise a heading, so that `TTFT (ms)` and `ttftMs` both become `ttft_ms`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading)
    name = re.sub(r"[^a-z0-9]+", "_", parted.lower()).strip("_")
    return _CASE_FOLDED.get(name, name)


def each_cell(read: Callable[[Any], T], cells: Sequence[Any]) -> list[T]:
    values: list[T] = []
    try:
        for cell in cells:
            values.append(read(cell))
    except ValueError as error:
        raise CellError(len(values), str(error)) from None
    return values


def failures(cells: Sequence[object]) -> Floats:
    if cells.count("ok") == len(cells):
        return np.zeros(len(cells))
    return np.array(each_cell(_is_failure, [str(cell or "") for cell in cells]), dtype=float)


def numbers(cells: Sequence[Any], column: str, *, decimal_comma: bool = False) -> Floats:
    if (values := plain_numbers(cells)) is not None:
        return values
    return np.array(each_cell(partial(number, column=column, decimal_comma=decimal_comma), cells))


def counts(cells: Sequence[Any], column: str) -> Floats:
    """Read counts. They have no fraction, so 12.345 and 12,345 are both thousands."""
    values = plain_numbers(cells)
    if values is None or (
        isinstance(cells[0], str) and _THREE_DECIMALS.search(" ".join([*cells, ""]))
    ):
        return numbers([*map(_without_groups, cells)], column, decimal_comma=True)
    return values


def plain_numbers(cells: Sequence[Any]) -> Floats | None:
    """Quickly read a column that a program wrote, or return None if a cell needs more care."""
    kinds = set(map(type, cells))
    try:
        if kinds == {str} and all(cells):
            values = np.fromiter(map(float, cells), float, len(cells))
        elif kinds == {str}:
            values = np.array([float(cell) if cell else math.nan for cell in cells])
        elif kinds <= {int, float, type(None)}:
            values = np.array(cells, dtype=float)
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return None if ((values < 0) | (values > _LARGEST)).any() else values


def number(cell: Any, column: str, *, decimal_comma: bool = False) -> float:
    if cell is None or (isinstance(cell, str) and cell.strip().lower() in _EMPTY):
        return math.nan
    try:
        value = float(_plain(cell, decimal_comma) if isinstance(cell, str) else cell)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if isinstance(cell, bool) or not 0 <= value <= _LARGEST:
        raise ValueError(f"{column} is {str(cell)[:40]!r}, which is not a number from 0 to 1e19")
    return value


def gaps(cell: object, *, decimal_comma: bool) -> tuple[float, float, int]:
    """Return the largest gap, the sum of the gaps, and their number."""
    if isinstance(cell, str) and cell.strip().lower() not in _EMPTY:
        try:
            cell = orjson.loads(cell)
        except orjson.JSONDecodeError:
            parts = re.split(r"[;|\s]+", cell.strip())
            cell = [number(part, "gaps_ms", decimal_comma=decimal_comma) for part in parts]
    if cell is None or isinstance(cell, str) or cell == []:
        return math.nan, math.nan, 1
    listed: list[Any] = cell if isinstance(cell, list) else [cell]
    if not set(map(type, listed)) <= {int, float} or not abs(total := sum(listed)) <= _LARGEST:
        raise ValueError("gaps_ms is not a list of numbers")
    return max(listed), total, len(listed)


@lru_cache(maxsize=256)
def _is_failure(status: str) -> bool:
    if not status.strip():
        raise ValueError("status is empty; it must be ok, or anything else for a failure")
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", status)).lower() != "ok"


def _without_groups(cell: object) -> object:
    is_grouped = isinstance(cell, str) and _GROUPED.fullmatch(cell.strip())
    return re.sub("[.,]", "", str(cell)) if is_grouped else cell


def _plain(text: str, decimal_comma: bool) -> str:
    text = _SPACES.sub("", text)
    if "," not in text:
        return text
    if "." in text:
        comma_is_decimal = text.rfind(",") > text.rfind(".")
    else:
        comma_is_decimal = decimal_comma or not _GROUPED.fullmatch(text)
    if comma_is_decimal:
        return text.replace(".", "").replace(",", ".")
    return text.replace(",", "")
