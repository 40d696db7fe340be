"""Tiers by nights, and depth by concurrency."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date
from itertools import groupby

from ...config.units import spoken_size
from ...evidence.capacity import Capacity, Cell
from ...evidence.history import History
from ...evidence.nightly import Night
from ..views.capacity import on_paper
from ..views.model import milliseconds, moment

_SHADES = 5


@dataclass(frozen=True)
class Square:
    style: str
    text: str
    changed: bool = False


@dataclass(frozen=True)
class Grid:
    groups: list[tuple[str, int]]
    columns: list[str]
    rows: dict[str, list[Square | None]]


def calendar(histories: list[History]) -> Grid | None:
    by_tier = {
        history.tier: _by_day(history.nights or history.runs)
        for history in histories
        if history.runs
    }
    days = sorted({day for nights in by_tier.values() for day in nights})
    if not days:
        return None
    months = groupby(f"{day:%b %Y}" for day, _ in days)
    return Grid(
        [(month, len(list(within))) for month, within in months],
        [str(day.day) for day, _ in days],
        {tier: [nights.get(day) for day in days] for tier, nights in by_tier.items()},
    )


def _by_day(nights: list[Night]) -> dict[tuple[date, int], Square]:
    squares, seen = {}, Counter[date]()
    for night in nights:
        day = night.started_at.astimezone(UTC).date()
        seen[day] += 1
        new = [change.subject for change in night.changes if change.since_run_id == night.run_id]
        told = [*(cause.finding.code for cause in night.causes), *new]
        text = f"{moment(night.started_at)}: {', '.join([night.verdict, *told])}"
        squares[day, seen[day]] = Square(night.verdict, text, bool(new))
    return squares


def heat_map(grid: Capacity) -> Grid:
    depths = sorted({cell.depth for cell in grid.cells})
    slowest = max((_cold_ttft(cell) for cell in grid.cells), default=0)
    squares = {(cell.concurrency, cell.depth): _square(cell, slowest) for cell in grid.cells}
    widths = sorted({cell.concurrency for cell in grid.cells})
    rows = {
        f"{width} at once": [squares.get((width, depth)) for depth in depths] for width in widths
    }
    return Grid([], [spoken_size(depth) for depth in depths], rows)


def _cold_ttft(cell: Cell) -> float:
    return (cell.cold.ttft_max_ms or 0) if cell.cold else 0


def _square(cell: Cell, slowest: float) -> Square:
    if cell.kind == "projected":
        return Square("projected", on_paper(cell))
    if not cell.passed:
        return Square(cell.verdict, ", ".join(finding.code for finding in cell.findings[:1]))
    shade = min(_SHADES - 1, int(_SHADES * _cold_ttft(cell) / (slowest or 1)))
    return Square(f"pass shade{shade}", milliseconds(_cold_ttft(cell)))
