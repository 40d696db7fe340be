"""The geometry of a small chart. The template draws it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

Point = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 52, 322, 12, 164


@dataclass
class Plot:
    """A chart whose points are pairs of a position, from 0 to 1, and a value."""

    title: str
    low: float
    high: float
    logarithmic: bool = False
    legend: dict[str, str] = field(default_factory=dict)
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    # Each with its CSS class.
    lines: list[tuple[str, str]] = field(default_factory=list)
    dots: list[tuple[str, float, float]] = field(default_factory=list)

    def line(self, style: str, points: Iterable[Point]) -> None:
        self.lines.append((style, " ".join(f"{_x(at)},{self._y(value)}" for at, value in points)))

    def dot(self, style: str, at: float, value: float) -> None:
        self.dots.append((style, _x(at), self._y(value)))

    def label_x(self, labels: Iterable[tuple[float, str]]) -> None:
        self.x_ticks = [(_x(at), label) for at, label in labels]

    def label_y(self, labels: Iterable[tuple[float, str]]) -> None:
        self.y_ticks = [(self._y(value), label) for value, label in labels]

    def round_values(self) -> Sequence[float]:
        """Return a few round figures within the range."""
        top = math.floor(math.log10(self.high))
        if self.logarithmic:
            multiples = (1,) if self.high / self.low > 100 else (1, 2, 5)
            values = [m * 10.0**power for power in range(-3, top + 1) for m in multiples]
        else:
            steps = (m * 10.0**power for power in range(top - 2, top + 1) for m in (1, 2, 5))
            step = next(step for step in steps if (self.high - self.low) / step <= 5)
            values = [step * index for index in range(int(self.high / step) + 1)]
        return [value for value in values if self.low <= value <= self.high]

    def _y(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        low, high = scale(self.low), scale(self.high)
        share = (scale(max(value, self.low)) - low) / (high - low)
        return round(BOTTOM - (BOTTOM - TOP) * min(share, 1), 1)


def _x(at: float) -> float:
    return round(LEFT + (RIGHT - LEFT) * at, 1)
