"""How likely a count is by chance."""

import math


def chance_of_at_least(hits: int, tries: int, rate: float) -> float:
    """Return the binomial tail. It is 1 for a count that is not above the expected one."""
    if hits <= tries * rate:
        return 1
    if rate <= 0:
        return 0
    ways = math.lgamma(tries + 1) - math.lgamma(hits + 1) - math.lgamma(tries - hits + 1)
    term = math.exp(ways + hits * math.log(rate) + (tries - hits) * math.log1p(-rate))
    chance = 0.0
    for count in range(hits, tries + 1):
        chance += term
        term *= (tries - count) / (count + 1) * rate / (1 - rate)
        if term <= chance * 1e-9:
            break
    return chance


def highest_unseen_rate(tries: int) -> float:
    """Return the 95% upper bound on the rate of something that none of the tries showed."""
    return float(1 - 0.05 ** (1 / tries))
