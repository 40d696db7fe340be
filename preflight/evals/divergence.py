"""Measure how far apart two answers to one prompt are, and average that over prompts."""

import math
import random
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ..evidence.evals import Answer

_RESAMPLES = 1000
_LEAST_CHANCE = 1e-6
_BYTES_A_TOKEN = 4


class Distance(NamedTuple):
    total: float
    positions: float


class Mean(NamedTuple):
    """A mean and its bounds, each of which holds with 99% confidence."""

    value: float
    low: float
    high: float


def kl(control: dict[str, float], candidate: dict[str, float]) -> float:
    """Return the KL divergence over the listed tokens and one bucket for the rest, up to 1."""
    pairs = [(math.exp(p), math.exp(candidate[t])) for t, p in control.items() if t in candidate]
    # A token that the candidate does not list is no likelier than its last. Left in the bucket,
    # two lists with nothing in common would be alike.
    last = min(candidate.values())
    dropped = [math.exp(p) for t, p in control.items() if t not in candidate and p > last]
    if dropped:
        unlisted = max(1 - sum(map(math.exp, candidate.values())), _LEAST_CHANCE)
        pairs.append((sum(dropped), min(math.exp(last) * len(dropped), unlisted)))
    rest = [max(1 - sum(side[index] for side in pairs), _LEAST_CHANCE) for index in (0, 1)]
    return min(max(sum(p * math.log(p / q) for p, q in [*pairs, rest]), 0), 1)


def by_logprobs(control: Answer, candidate: Answer) -> Distance:
    """Sum the divergence through the first token that differs, after which contexts differ."""
    total = count = 0.0
    is_same_text = spelled(control) == spelled(candidate)
    for ours, theirs in zip(control.positions, candidate.positions, strict=False):
        if ours.top and theirs.top:
            total, count = total + kl(ours.top, theirs.top), count + 1
        if ours.token != theirs.token or not (ours.token or is_same_text):
            break
    return Distance(total, count)


def by_text(control: Answer, candidate: Answer) -> Distance:
    """Measure whether the two texts diverge, and after about how many tokens."""
    ours, theirs = spelled(control), spelled(candidate)
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))
    size = sum(len(character.encode()) for character, _ in shared)
    split = ours != theirs
    return Distance(split, size / _BYTES_A_TOKEN + split)


def spelled(answer: Answer) -> str:
    calls = (name + "".join(arguments.split()) for name, arguments in answer.calls)
    return "".join([answer.reasoning, answer.text, *calls])


def rate(distances: Sequence[Distance]) -> float:
    totals, positions = zip(*distances, strict=True) if distances else ((), ())
    return float(sum(totals) / (sum(positions) or 1))


def mean(distances: Sequence[Distance]) -> Mean:
    """Bootstrap over whole prompts, since the tokens of one answer are correlated."""
    rng = random.Random(0)
    drawn = sorted(rate(rng.choices(distances, k=len(distances))) for _ in range(_RESAMPLES))
    return Mean(rate(distances), drawn[_RESAMPLES // 100], drawn[-1 - _RESAMPLES // 100])
