"""Build records from a file's cells a batch at a time, so that only numbers stay in memory."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..statistics import Floats
from . import cells
from .columns import COLUMNS, Records
from .starts import StartColumn

_FIGURES = ("ttft_ms", "itl_ms", "queue_depth")
_COUNTS = ("prompt_tokens", "cached_tokens", "output_tokens")
READ = {"start", "status", "gaps_ms", *_FIGURES, *_COUNTS}
_DECIMAL_COMMA = re.compile(r"\d,(?:\d{1,2}|\d{4,})\s*\0")
_THOUSANDS_OR_DECIMALS = re.compile(r"\s*[1-9]\d{0,2},\d{3}\s*")


class RecordsBuilder:
    def __init__(self, *, is_csv: bool = False, decimal_comma: bool = False) -> None:
        self._is_csv = is_csv
        self._decimal_comma = decimal_comma
        self._rows = 0
        self._starts: StartColumn | None = None
        self._columns: dict[str, list[Floats]] = defaultdict(list)
        # Cells such as 1,234 that were read as thousands, before any cell showed a decimal comma.
        self._doubtful: dict[str, list[int]] = defaultdict(list)

    def add(self, batch: Mapping[str, Sequence[Any]]) -> None:
        """Add a batch of columns, of which only `status` is required. It may raise CellError."""
        read = {"failed": cells.failures(batch["status"])}
        count = len(read["failed"])
        if "start" in batch:
            self._starts = self._starts or StartColumn()
            self._starts.add(batch["start"])
        if self._is_csv and not self._decimal_comma:
            self._look_at_commas(batch)
        for name in batch.keys() & _FIGURES:
            read[name] = cells.numbers(batch[name], name, decimal_comma=self._decimal_comma)
        for name in batch.keys() & _COUNTS:
            read[name] = cells.counts(batch[name], name)
        unknown = np.broadcast_to(np.nan, count)
        if "gaps_ms" in batch:
            summed = partial(cells.gaps, decimal_comma=self._decimal_comma)
            read["stall_ms"], total, steps = np.array(
                cells.each_cell(summed, batch["gaps_ms"])
            ).T.copy()
            output, itl = read.get("output_tokens", unknown), read.get("itl_ms", unknown)
            read["itl_ms"] = np.where(
                np.isnan(itl), total / np.where(output > 1, output - 1, steps), itl
            )
        if {"cached_tokens", "prompt_tokens"} <= read.keys():
            read["cached_tokens"][read["cached_tokens"] > read["prompt_tokens"]] = np.nan
        # A reply of no tokens is a failure, whatever its status says, as it is in a live load.
        is_empty = (read.get("output_tokens", unknown) == 0) & ~(read.get("ttft_ms", unknown) > 0)
        read["failed"][is_empty] = 1
        for name in COLUMNS[1:]:
            self._columns[name].append(read.get(name, unknown))
        self._rows += count

    def records(self) -> Records:
        if not self._rows:
            raise ValueError("it holds no records")
        unknown = np.broadcast_to(np.nan, self._rows)
        starts, self._starts = self._starts, None
        start, doubt = starts.finish(from_a_spreadsheet=self._is_csv) if starts else (unknown, None)
        del starts
        order = np.argsort(start, kind="stable")
        columns: list[Any] = [start[order]]
        for name in COLUMNS[1:]:
            column = np.concatenate(self._columns.pop(name))
            if self._decimal_comma:
                column[self._doubtful[name]] /= 1000
            columns.append(unknown if np.isnan(column).all() else column[order])
        return Records(*columns, doubt=doubt)  # type: ignore[misc]

    def _look_at_commas(self, batch: Mapping[str, Sequence[str]]) -> None:
        joined = {
            name: "\0".join([*batch[name], ""]) for name in batch.keys() & {"start", *_FIGURES}
        }
        with_commas = [name for name, text in joined.items() if "," in text]
        self._decimal_comma = any(_DECIMAL_COMMA.search(joined[name]) for name in with_commas)
        if self._decimal_comma:
            return
        for name in with_commas:
            rows = enumerate(batch[name], start=self._rows)
            self._doubtful[name] += (
                row for row, cell in rows if _THOUSANDS_OR_DECIMALS.fullmatch(cell)
            )
