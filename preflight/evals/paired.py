"""Estimate the drop in accuracy on paired samples, and judge whether it is too large."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from ..evidence.document import Verdict

# A comparison's suites share the chance of a false alarm. A pass needs all, so it needs no sharing.
_FALSE_ALARM = 0.0025
_FALSE_PASS = 0.025
# When more samples can be generated at will, a pass is held to a stricter limit.
_FALSE_PASS_SEQUENTIAL = 0.005
# Shares of the wealth to bet on each sample. The bold ones win where answers seldom differ.
_STAKES = (0.03, 0.1, 0.25, 0.45, 0.65, 0.8, 0.9, 0.97)
_STEPS = 2**24
_MOST_GROWTH = 300


class Tally(NamedTuple):
    """Paired counts. A fractional score counts as that share, which only widens the interval."""

    samples: float
    lost: float
    gained: float

    @property
    def drop(self) -> float:
        return (self.lost - self.gained) / self.samples if self.samples else 0

    def times(self, factor: float) -> "Tally":
        return Tally(self.samples * factor, self.lost * factor, self.gained * factor)

    def swapped(self) -> "Tally":
        return Tally(self.samples, self.gained, self.lost)


class Judgement(NamedTuple):
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class DropRule:
    max_drop: float
    suites: int = 1
    # Whether the samples went on until the verdict was settled.
    sequential: bool = False

    def judge(self, seen: Tally, at_worst: Tally | None = None) -> Judgement:
        """Judge the drop. `at_worst` counts the control's errors as right, so they hide none."""
        low = -self._upper(seen.swapped(), _FALSE_ALARM / self.suites)
        false_pass = _FALSE_PASS_SEQUENTIAL if self.sequential else _FALSE_PASS
        high = self._upper(at_worst or seen, false_pass)
        if high <= self.max_drop:
            return Judgement(low, high, "pass")
        is_worse = seen.drop > self.max_drop and low > 0
        return Judgement(low, high, "fail" if is_worse else "inconclusive")

    def more_samples(self, seen: Tally, at_worst: Tally) -> int | None:
        """Estimate how many more such samples would settle it, or None if far too many."""
        factor = 1.0
        while (factor := factor * 1.15) < _MOST_GROWTH:
            if self.judge(seen.times(factor), at_worst.times(factor)).verdict != "inconclusive":
                return math.ceil(seen.samples * (factor - 1) / 10) * 10
        return None

    def _upper(self, tally: Tally, chance: float) -> float:
        if not tally.samples:
            return 1
        if self.sequential:
            return _least(lambda drop: _wealth(tally, drop) >= 1 / chance, tally.drop)
        critical = NormalDist().inv_cdf(1 - chance)
        return _least(lambda drop: _score(tally, drop) >= critical, tally.drop)


def _least(is_ruled_out: Callable[[float], bool], above: float) -> float:
    if (step := (1 - above) / _STEPS) <= 0:
        return 1
    index = bisect_left(range(_STEPS), True, lo=1, key=lambda i: is_ruled_out(above + i * step))
    return min(1, above + index * step)


def _score(tally: Tally, drop: float) -> float:
    """Return Tango's statistic (1998): how many deviations the tally is short of this drop."""
    n, lost, gained = tally
    linear = (2 * n - lost + gained) * drop - lost - gained
    root = math.sqrt(max(linear**2 + 8 * n * gained * drop * (1 - drop), 0))
    variance = n * ((root - linear) / (2 * n) + drop * (1 - drop))
    return (n * drop - lost + gained) / math.sqrt(max(variance, 1e-12))


def _wealth(tally: Tally, drop: float) -> float:
    """Return the wealth, starting from 1, of a gambler who bets that the drop is smaller.

    Were the drop that large, the wealth would ever reach 1/p with a chance of at most p (Ville's
    inequality), however often one looks.
    """
    n, lost, gained = tally
    counts = {1: lost, 0: n - lost - gained, -1: gained}
    logs = (
        sum(
            count * math.log1p(stake * (drop - loss) / (1 - drop)) for loss, count in counts.items()
        )
        for stake in _STAKES
    )
    return fmean(math.exp(min(log, 500)) for log in logs)
