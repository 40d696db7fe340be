"""Count replies and their faults by backend, model, hour and kind, in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)

OTHERS = "(others)"
_HOUR_S = 3600
_MOST_SERVES, _MOST_CELLS = 200, 50_000


class Key(NamedTuple):
    backend: str | None
    model: str | None
    # The epoch seconds at which the period starts.
    period: int | None
    kinds: tuple[str, ...]


class Example(NamedTuple):
    row: str
    message: str


@dataclass(slots=True)
class Cell:
    graded: int = 0
    faulty: int = 0
    # Rows that could not be graded, and requests that were refused or given up.
    unread: int = 0
    unanswered: int = 0
    first_fault: float | None = None
    codes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Example] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        return self.faulty / self.graded if self.graded else 0

    def count(self, time: float | None, faults: dict[str, Example]) -> None:
        """Add one reply, with an example for each of its codes."""
        if faults:
            self.add(Cell(1, 1, 0, 0, time, Counter(faults.keys()), faults))
        else:
            self.graded += 1

    def add(self, other: "Cell") -> None:
        self.graded += other.graded
        self.unread += other.unread
        self.unanswered += other.unanswered
        if other.faulty:
            self.faulty += other.faulty
            self.codes.update(other.codes)
            self.examples = other.examples | self.examples
            self.first_fault = min(
                filter(None, [self.first_fault, other.first_fault]), default=None
            )


Cells = dict[Key, Cell]


class Tally:
    def __init__(self) -> None:
        self.cells: Cells = {}
        # A period is an hour, unless the log is too long for that many cells.
        self.period_s = _HOUR_S
        self._serves = set[tuple[str | None, str | None]]()

    def cell(
        self, backend: str | None, model: str | None, time: float | None, kinds: Iterable[str]
    ) -> Cell:
        if len(self._serves) < _MOST_SERVES:
            self._serves.add((backend, model))
        elif (backend, model) not in self._serves:
            backend = model = OTHERS
        if len(self.cells) >= _MOST_CELLS and self.period_s < 2**34:
            self.period_s *= 2
            self.cells = sums(
                self.cells, lambda key: [key._replace(period=self._start(key.period))]
            )
        key = Key(backend, model, self._start(time), tuple(kinds))
        return self.cells.get(key) or self.cells.setdefault(key, Cell())

    def _start(self, time: float | None) -> int | None:
        return None if time is None else int(time // self.period_s * self.period_s)


def sums(cells: Cells, groups_of: Callable[[Key], Iterable[K]]) -> dict[K, Cell]:
    """Add each cell to every group that it belongs to."""
    groups = defaultdict[K, Cell](Cell)
    for key, cell in cells.items():
        for group in groups_of(key):
            groups[group].add(cell)
    return dict(groups)


def total(cells: Iterable[Cell]) -> Cell:
    whole = Cell()
    for cell in cells:
        whole.add(cell)
    return whole
