"""One record, from cells as programs and spreadsheets spell them."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import orjson
from dateutil import parser as dates

from .columns import Row

REQUIRED = ("start", "status", "ttft_ms")
_EMPTY = {"", "null", "none", "nan", "na", "n/a", "-"}
_SPACES = re.compile(r"[\s']")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,]\d{3})+")
_DAY_OR_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2\d{2,4}\b")
_SPREADSHEET_DAY = re.compile(r"[45]\d{4}(?:[.,]\d+)?")
_EPOCH_DAY = 25569
_LATEST_EPOCH_S = 1e11


@lru_cache(maxsize=256)
def column_name(heading: str) -> str:
    """`TTFT (ms)` and `ttftMs` are `ttft_ms`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading)
    return re.sub(r"[^a-z0-9]+", "_", parted.lower()).strip("_")


def is_day_first(spellings: list[str]) -> bool:
    """Which of 03/04 is the day, going by the whole file."""
    parts = [match for text in spellings if (match := _DAY_OR_MONTH.match(text.strip()))]
    firsts, seconds = ({int(match[group]) for match in parts} for group in (1, 3))
    if max(firsts | seconds, default=0) > 12:
        return max(firsts) > 12
    # A log crosses more days than months. Within one day, either reading keeps the intervals.
    return len(firsts) > len(seconds)


def is_in_days(spellings: list[str]) -> bool:
    """A spreadsheet's own dates, which count days since 1900; as seconds they would be 1970."""
    return all(_SPREADSHEET_DAY.fullmatch(text.strip()) for text in spellings)


@lru_cache(maxsize=256)
def _is_failure(status: str) -> bool:
    if not status.strip():
        raise ValueError("status is empty; it must be ok, or anything else for a failure")
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", status)).lower() != "ok"


@dataclass(frozen=True)
class Cells:
    """Raises ValueError, with the column and the cell, for whatever it would have to guess."""

    decimal_comma: bool = False
    day_first: bool = False
    in_days: bool = False

    def row(self, cells: Mapping[str, object]) -> Row:
        for name in REQUIRED[:2]:
            if name not in cells:
                raise ValueError(f"it has no {name}")
        failed = _is_failure(str(cells["status"] or ""))
        if not failed and "ttft_ms" not in cells:
            raise ValueError("it has no ttft_ms")
        output, gaps = self._count(cells, "output_tokens"), self._gaps(cells.get("gaps_ms"))
        itl = self._number(cells.get("itl_ms"), "itl_ms")
        if itl is None and gaps:
            itl = sum(gaps) / (output - 1 if output and output > 1 else len(gaps))
        return Row(
            self._time(cells["start"]),
            failed,
            self._number(cells.get("ttft_ms"), "ttft_ms"),
            itl,
            max(gaps, default=None),
            self._count(cells, "prompt_tokens"),
            self._count(cells, "cached_tokens"),
            output,
            self._number(cells.get("queue_depth"), "queue_depth"),
        )

    def _number(self, cell: Any, column: str) -> float | None:
        if type(cell) in (float, int) and cell >= 0:
            return float(cell)  # What nearly every cell of a JSON file is.
        if cell is None or (isinstance(cell, str) and cell.strip().lower() in _EMPTY):
            return None
        try:
            number = float(self._plain(cell) if isinstance(cell, str) else cell)
        except (TypeError, ValueError):
            number = math.nan
        if isinstance(cell, bool) or not 0 <= number < math.inf:
            raise ValueError(f"{column} is {str(cell)[:40]!r}, which is not a number of 0 or more")
        return number

    def _plain(self, text: str) -> str:
        text = _SPACES.sub("", text)
        if "," not in text:
            return text
        if "." in text:
            comma_is_decimal = text.rfind(",") > text.rfind(".")
        else:
            comma_is_decimal = self.decimal_comma or not _GROUPED.fullmatch(text)
        if comma_is_decimal:
            return text.replace(".", "").replace(",", ".")
        return text.replace(",", "")

    def _count(self, cells: Mapping[str, object], column: str) -> float | None:
        cell = cells.get(column)
        # A count has no fraction, so 12.345 and 12,345 are both thousands.
        if isinstance(cell, str) and _GROUPED.fullmatch(cell := cell.strip()):
            cell = re.sub("[.,]", "", cell)
        return self._number(cell, column)

    def _gaps(self, cell: object) -> list[float]:
        if isinstance(cell, str) and cell.strip().lower() not in _EMPTY:
            try:
                cell = orjson.loads(cell)
            except orjson.JSONDecodeError:
                cell = [self._number(gap, "gaps_ms") for gap in re.split(r"[;|\s]+", cell.strip())]
        if cell is None or isinstance(cell, str):
            return []
        gaps: list[Any] = cell if isinstance(cell, list) else [cell]
        if not set(map(type, gaps)) <= {int, float}:
            raise ValueError("gaps_ms is not a list of numbers")
        return gaps

    def _time(self, cell: object) -> float:
        if isinstance(cell, str) and re.search(r"\d:\d", cell):
            return self._date(cell.strip())
        if isinstance(cell, str) and re.search(r"\d[.,]\d{1,6}E\+", cell):
            raise ValueError(f"start is {cell!r}: a spreadsheet has rounded the seconds away")
        try:
            seconds = self._number(cell, "start")
        except ValueError:
            seconds = None
        if seconds is None:
            raise ValueError(f"start is {str(cell)[:40]!r}, not epoch seconds or a date and time")
        if self.in_days:
            return round((seconds - _EPOCH_DAY) * 86400, 3)
        while seconds > _LATEST_EPOCH_S:  # Milliseconds, microseconds or nanoseconds.
            seconds /= 1000
        return seconds

    def _date(self, text: str) -> float:
        try:
            try:
                moment = datetime.fromisoformat(text)
            except ValueError:
                day_first = self.day_first and bool(_DAY_OR_MONTH.match(text))
                moment = dates.parse(text, dayfirst=day_first)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            raise ValueError(f"start is {text[:40]!r}, which is not a date and time") from None
