"""Find the part of the traffic whose fault rate is too high, and the backend that stands out."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

from ..evidence.audit import Outlier
from ..generate.chance import chance_of_at_least
from .tally import Cell, Cells, Key, sums, total

# The chance that any part of a healthy log fails, and that a backend is named by luck.
_FALSE_ALARM, _FALSE_NAMING = 0.01, 0.05
_FEWEST_FAULTS = 3
_TIMES_THE_OTHERS = 2
_MOST_PARTS = 5
# In nats: what a narrower part must explain better, and what a change in time must explain.
_NARROWER, _CHANGED = 3, 5


class Part(NamedTuple):
    """A part of the traffic. A field that is not set does not narrow it."""

    backend: str | None = None
    model: str | None = None
    period: int | None = None
    kind: str | None = None
    delivery: str | None = None

    def holds(self, key: Key) -> bool:
        same = all(own in (None, other) for own, other in zip(self[:3], key, strict=False))
        return same and all(kind in (None, *key.kinds) for kind in self[3:])


def parts_over_limit(cells: Cells, limit: float) -> Iterator[tuple[Part, Cell]]:
    """Yield the part that best explains the faults, then the best of what is left, and so on.

    The whole log fails by its rate. A part fails only if chance does not explain its rate.
    """
    for turn in range(_MOST_PARTS):
        whole = total(cells.values())
        if not whole.faulty:
            return
        parts = sums(cells, _parts_of)
        # Many parts are the same rows under other names, and count as one test.
        distinct = len({(cell.graded, cell.faulty) for cell in parts.values()})
        threshold = _FALSE_ALARM / max(distinct, len(cells))
        scores = {
            part: _split_gain(cell, whole) - _NARROWER * (len(part) - part.count(None))
            for part, cell in parts.items()
            if _is_over(cell, whole, limit, threshold)
        }
        if turn == 0 and whole.rate > limit:
            scores[Part()] = 0
        if not scores:
            return
        worst = max(scores, key=scores.__getitem__)
        yield worst, parts[worst]
        cells = {key: cell for key, cell in cells.items() if not worst.holds(key)}


def _is_over(part: Cell, whole: Cell, limit: float, threshold: float) -> bool:
    """A part that clearly differs from the rest is no lucky pick among many, and needs less."""
    if part.faulty < _FEWEST_FAULTS:
        return False
    differs = chance_of_at_least(part.faulty, whole.faulty, part.graded / whole.graded) < threshold
    by_luck = chance_of_at_least(part.faulty, part.graded, limit)
    return by_luck < (_FALSE_ALARM if differs else threshold)


def _parts_of(key: Key) -> set[Part]:
    places = [(None, None), (key.backend, None), (None, key.model), (key.backend, key.model)]
    kinds = product([None, *key.kinds[1:]], [None, *key.kinds[:1]])
    choices = product(places, [None, key.period], kinds)
    return {Part(*place, period, *kind) for place, period, kind in choices}


def outliers(cells: Cells) -> Iterator[Outlier]:
    """Yield each backend with far more faults than the others that serve its models."""
    serves = sums(cells, lambda key: [(key.backend, key.model)])
    backends = {backend for backend, _ in serves if backend}
    for backend in sorted(backends):
        models = {model for name, model in serves if name == backend}
        own = total(cell for (name, _), cell in serves.items() if name == backend)
        others = {key: cell for key, cell in serves.items() if key[0] not in (None, backend)}
        peers = total(cell for (_, model), cell in others.items() if model in models)
        peers = peers if peers.graded else total(others.values())
        if not peers.graded or own.rate <= _TIMES_THE_OTHERS * peers.rate:
            continue
        share = own.graded / (own.graded + peers.graded)
        by_luck = chance_of_at_least(own.faulty, own.faulty + peers.faulty, share)
        if own.faulty >= _FEWEST_FAULTS and by_luck < _FALSE_NAMING / len(backends):
            since, is_new = onset({k: c for k, c in cells.items() if k.backend == backend})
            yield Outlier(
                backend=backend,
                fault_rate=own.rate,
                others_rate=peers.rate,
                since=datetime.fromtimestamp(since, UTC) if since else None,
                was_healthy_before=is_new,
            )


def onset(cells: Cells) -> tuple[float | None, bool]:
    """Return the first fault after the likeliest rise in the rate, and whether there is a rise."""
    periods = sorted(sums(cells, lambda key: [key.period] if key.period else []).items())
    whole, later = total(cell for _, cell in periods), Cell()
    best, since = 0.0, whole.first_fault
    for _, cell in reversed(periods):
        later.add(cell)
        if (gain := _split_gain(later, whole)) > max(best, _CHANGED):
            best, since = gain, later.first_fault
    return since, best > 0


def _split_gain(part: Cell, whole: Cell) -> float:
    """Return the log-likelihood that is gained by giving the part a higher rate than the rest."""
    if part.rate <= whole.rate:
        return 0
    rest = _log_likelihood(whole.faulty - part.faulty, whole.graded - part.graded)
    own = _log_likelihood(part.faulty, part.graded)
    return own + rest - _log_likelihood(whole.faulty, whole.graded)


def _log_likelihood(hits: int, tries: int) -> float:
    return sum(count * math.log(count / tries) for count in (hits, tries - hits) if count)
