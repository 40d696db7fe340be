"""Count replies by the conditions that they met, and find the one that faults go with."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import combinations

from ..evidence.soak import Share

# A cause is one condition or two. The empty cause holds for every reply.
Cause = tuple[str, ...]

# About fifty conditions are tried, so a chance one is named in under 1% of faults.
_TELLING = math.log(2e-4)
_LEADING = 4


class Tally(Counter[Cause]):
    """Only single conditions and pairs are counted, so its size is independent of the replies."""

    def add(self, conditions: Iterable[str]) -> None:
        ordered = sorted(conditions)
        self.update([(), *combinations(ordered, 1), *combinations(ordered, 2)])


def split(faults: Counter[Cause], replies: Counter[Cause], cause: Cause) -> tuple[Share, Share]:
    """Return the faults among the replies that met the cause, and among the others."""
    return _split(faults, replies, cause, ())


def best_cause(
    faults: Counter[Cause], replies: Counter[Cause], allows: Callable[[str], bool] = bool
) -> tuple[Cause, float]:
    """Return the likeliest cause, and the log of the chance that so close a match is luck."""

    def ranked(keys: Iterable[Cause]) -> list[tuple[float, int, Cause]]:
        chances = ((log_chance(*split(faults, replies, key)), -threshold(key), key) for key in keys)
        return sorted(entry for entry in chances if entry[0] <= _TELLING)

    def needs_both(pair: Cause) -> bool:
        return all(log_chance(*_split(faults, replies, pair, (one,))) <= _TELLING for one in pair)

    allowed = [key for key in faults if key and all(map(allows, key))]
    if not (singles := ranked(key for key in allowed if len(key) == 1)):
        return (), 0.0
    # Conditions come together, as in a flood, so the best pair need not hold the best single one.
    leading = {key[0] for _, _, key in singles[:_LEADING]}
    pairs = ranked(key for key in allowed if len(key) == 2 and leading.intersection(key))
    chance, _, cause = singles[0]
    better = (pair for own, _, pair in pairs if own < chance and needs_both(pair))
    return next(better, cause), chance


def log_chance(more: Share, fewer: Share) -> float:
    """Return the log of Fisher's one-sided p-value, that `more` has no higher rate than `fewer`."""
    if more.faults * fewer.replies <= fewer.faults * more.replies:
        return 0.0
    faults = more.faults + fewer.faults
    terms: list[float] = []
    for count in range(more.faults, min(faults, more.replies) + 1):
        terms.append(_log_choose(more.replies, count) + _log_choose(fewer.replies, faults - count))
        if terms[-1] < terms[0] - 20:
            break
    return _log_sum(terms) - _log_choose(more.replies + fewer.replies, faults)


def log_chance_of_hits(hits: int, tries: int, chance: float) -> float:
    """Return the log of the chance of at least this many hits."""
    if hits <= tries * chance:
        return 0.0
    return _log_sum(
        [
            _log_choose(tries, n) + n * math.log(chance) + (tries - n) * math.log1p(-chance)
            for n in range(hits, min(tries, hits + 200) + 1)
        ]
    )


def _split(
    faults: Counter[Cause], replies: Counter[Cause], cause: Cause, within: Cause
) -> tuple[Share, Share]:
    inside = Share(faults=faults[cause], replies=replies[cause])
    rest = faults[within] - inside.faults
    return inside, Share(faults=rest, replies=replies[within] - inside.replies)


def threshold(cause: Cause) -> int:
    """Of two thresholds that fit equally well, the higher one says more."""
    return sum(int(n.replace(",", "")) for n in re.findall(r"\d[\d,]{0,12}", " ".join(cause)))


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _log_sum(terms: list[float]) -> float:
    largest = max(terms)
    return largest + math.log(sum(math.exp(term - largest) for term in terms))
