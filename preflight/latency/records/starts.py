"""Read the column `start`: epoch numbers, a spreadsheet's days, or dates in either order."""

import math
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
from dateutil import parser as dates

from ..statistics import Floats
from .cells import each_cell, number, plain_numbers

_DAY_OR_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2\d{2,4}\b")
_CLOCK = re.compile(r"(?<![\d+:-])\d{1,2}(:([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?)")
_ROUNDED = re.compile(r"\d[.,]\d{1,6}E\+")
_DAY_S = 86400
_EPOCH_DAY = 25569
_LATEST_EPOCH_S = 1e11


class StartColumn:
    """Keeps both readings of a date such as 03/04, since only the whole file shows the order."""

    def __init__(self) -> None:
        self._month_first: list[Floats] = []
        self._day_first: list[Floats] = []
        self._example = ""

    def add(self, cells: Sequence[Any]) -> None:
        plain = plain_numbers(cells)
        may_be_rounded = plain is not None and isinstance(cells[0], str) and "E" in "".join(cells)
        if plain is not None and not np.isnan(plain).any() and not may_be_rounded:
            readings = [plain, plain]
        else:
            readings = list(np.array(each_cell(_readings, cells)).T.copy())
            if (differ := np.flatnonzero(readings[0] != readings[1])).size:
                self._example = self._example or str(cells[differ[0]]).strip()
            else:
                readings = [readings[0].copy()] * 2
        self._month_first.append(readings[0])
        self._day_first.append(readings[1])

    def finish(self, *, from_a_spreadsheet: bool) -> tuple[Floats, str | None]:
        """Return epoch seconds and any doubt about them. They are NaN if their order is unsure."""
        starts = np.concatenate(self._month_first)
        if self._example:
            return self._settle(starts, np.concatenate(self._day_first))
        # Its own dates count days since 1900; as seconds they would be in 1970.
        if from_a_spreadsheet and starts.min() >= 40_000 and starts.max() < 60_000:
            return np.round((starts - _EPOCH_DAY) * _DAY_S, 3), None
        while (large := starts > _LATEST_EPOCH_S).any():  # Milli-, micro- or nanoseconds.
            starts[large] /= 1000
        return starts, None

    def _settle(self, month_first: Floats, day_first: Floats) -> tuple[Floats, str | None]:
        possible = [times for times in (month_first, day_first) if not np.isnan(times).any()]
        if not possible:
            return np.where(np.isnan(day_first), month_first, day_first), None
        unbroken = [t for t in possible if np.diff(np.sort(t)).max(initial=0) < _DAY_S / 2]
        past = [times for times in possible if times.max() < time.time() + _DAY_S]
        for fitting in (possible, unbroken, past):
            if len(fitting) == 1:
                return fitting[0], None
        doubt = f"{self._example[:40]!r} may be day/month or month/day; write dates as 2026-03-04"
        same_intervals = np.ptp(month_first - day_first) < 1
        return month_first if same_intervals else np.full(len(month_first), np.nan), doubt


def moment(cell: object) -> float:
    """Read one time, to take a difference within a row."""
    return next(seconds for seconds in _readings(cell) if not math.isnan(seconds))


def _readings(cell: object) -> tuple[float, float]:
    """Return the time with the month first and with the day first, or NaN for an invalid one."""
    if isinstance(cell, str) and ":" in cell:
        try:
            return _dates(cell.strip())
        except (ValueError, OverflowError):
            raise ValueError(f"start is {cell[:40]!r}, which is not a date and time") from None
    if isinstance(cell, str) and _ROUNDED.search(cell):
        raise ValueError(f"start is {cell[:40]!r}: a spreadsheet has rounded the seconds away")
    try:
        seconds = number(cell, "start")
    except ValueError:
        seconds = math.nan
    if math.isnan(seconds):
        raise ValueError(f"start is {str(cell)[:40]!r}, not epoch seconds or a date and time")
    return seconds, seconds


def _dates(text: str) -> tuple[float, float]:
    try:
        seconds = _epoch(datetime.fromisoformat(text))
    except ValueError:
        if not (clock := _CLOCK.search(text)):
            return _parsed(text)
        # dateutil is slow, so it reads each hour once.
        first, second = _parsed(f"{text[: clock.start(1)]}:00:00{text[clock.end() :]}")
        past_the_hour = int(clock[2]) * 60 + float((clock[3] or "0").replace(",", "."))
        return first + past_the_hour, second + past_the_hour
    return seconds, seconds


@lru_cache(maxsize=4096)
def _parsed(text: str) -> tuple[float, float]:
    seconds = _epoch(dates.parse(text[:200]))
    if not (parts := _DAY_OR_MONTH.match(text)):
        return seconds, seconds
    if int(parts[1]) > 12:
        return math.nan, seconds
    return seconds, math.nan if int(parts[3]) > 12 else _epoch(dates.parse(text, dayfirst=True))


def _epoch(when: datetime) -> float:
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
