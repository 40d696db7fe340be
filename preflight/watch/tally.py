"""Decide when failed probes are more than chance, and when a fault has gone."""

import math
from collections import deque
from typing import NamedTuple

from ..evidence.codes import catalogue
from ..evidence.document import Finding
from ..grade.rules import MAY_BE_SLIPS

# These are the shares of probes that may fail on a healthy serve: by a wrong answer, by a
# malformed one that the model can cause, and by anything else.
MISS_RATE, SLIP_RATE, ERROR_RATE = 0.1, 0.01, 0.002
# These two findings each rest on several requests already.
_OWN_RATES = {"serve-died": 0.0, "model-swapped": 0.0001}
_MISSES = {"cache-corrupts", "budget-exhausted"}
_SLIPS = {*MAY_BE_SLIPS, "no-stop"}
# A fault counts once a healthy serve would show it as often with less than this probability.
_CHANCE = 2e-7
# Below this probability, more probes are sent to find out.
_SUSPECT = 0.05
_WINDOW = 100
FEWEST_CLEAN = 3
# This is the accepted chance of calling a fault gone while it still comes at the same rate.
_RISK = 0.002
# A fault is confirmed by its worst stretch, which overstates its rate by about this many passes.
_UNSEEN_PASSES = 4


def healthy_rate(found: Finding) -> float:
    """Return how often a healthy serve, with a weak model, may give a probe this finding."""
    if found.code in _OWN_RATES:
        return _OWN_RATES[found.code]
    if found.code in _SLIPS:
        return SLIP_RATE
    code = catalogue().get(found.code)
    return MISS_RATE if found.code in _MISSES or (code and code.owner == "model") else ERROR_RATE


def _chance(failed: int, total: int, rate: float) -> float:
    """Return the probability of at least this many failures."""
    terms = (
        math.comb(total, n) * rate**n * (1 - rate) ** (total - n) for n in range(failed, total + 1)
    )
    return sum(terms)


def is_beyond_chance(failed: int, total: int, rate: float) -> bool:
    return _chance(failed, total, rate) < _CHANCE


class Count(NamedTuple):
    failed: int
    total: int

    @property
    def clean_needed(self) -> int:
        """Return how many probes in a row must pass to clear a fault that came this often."""
        rate = self.failed / (self.total + _UNSEEN_PASSES)
        return min(max(math.ceil(math.log(_RISK) / math.log(1 - rate)), FEWEST_CLEAN), _WINDOW)


class Tally:
    """The recent outcomes of one probe on one replica."""

    def __init__(self) -> None:
        # A failure is kept as its healthy rate, since errors add to a count of slips, and slips
        # to one of wrong answers, but not the other way round.
        self._outcomes = deque[float | None](maxlen=_WINDOW)
        self.clean_in_a_row = 0

    def passed(self) -> None:
        self._outcomes.append(None)
        self.clean_in_a_row += 1

    def forget(self) -> None:
        """Drop the outcomes of a fault that has gone, so that one slip does not bring it back."""
        self._outcomes.clear()

    def failed(self, rate: float) -> Count | None:
        """Add a failure. Return the least likely run of recent probes, if it is beyond chance."""
        self._outcomes.append(rate)
        for looser in sorted(seen for seen in self._rates() if seen >= rate):
            if is_beyond_chance(*(least_likely := self._least_likely(looser)), looser):
                self.clean_in_a_row = 0
                return least_likely
        return None

    @property
    def is_suspect(self) -> bool:
        """Return whether its failures are unusually many, though they may yet be chance."""
        return any(
            _chance(*self._least_likely(rate), max(rate, SLIP_RATE)) < _SUSPECT
            for rate in self._rates()
        )

    def _rates(self) -> set[float]:
        return {rate for rate in self._outcomes if rate is not None}

    def _least_likely(self, rate: float) -> Count:
        newest_first = enumerate(reversed(self._outcomes), 1)
        places = [n for n, seen in newest_first if seen is not None and seen <= rate]
        counts = (Count(failed, total) for failed, total in enumerate(places, 1))
        return min(counts, key=lambda count: _chance(count.failed, count.total, rate))
