"""Percentiles and their ratios, with intervals that allow for requests that come in bursts.

Requests that are close in time meet the same queue, so they are resampled in whole blocks of
neighbours. Every generator has a fixed seed: the same records always give the same verdict.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from ..evidence.latency import Estimate, Ratio

Floats = NDArray[np.float64]
Indexes = NDArray[np.int32]

Z = NormalDist().inv_cdf(0.975)
# Below this, a time is the client's own noise, and a ratio of two such means nothing.
RESOLUTION_MS = 0.5
_MOST_BINS = 50
_FEWEST_IN_A_BIN = 20
# Sizes this close count as equal, since two templates count one prompt a little differently.
_SAME_SIZE = math.log(1.05)
_SIZE_OFFSET = 32
_MUCH_LARGER = 1.25
_FEWEST_MISSED = 5  # Fewer could be missed by chance.
_MOST_STRETCHES = 256


@dataclass(frozen=True)
class Latencies:
    """Latencies in the order of their requests, with each prompt's size if that is known."""

    values: Floats
    sizes: Floats | None = None

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Contrast:
    """One percentile of two samples."""

    control: float
    canary: float
    raw: Ratio
    adjusted: Ratio | None
    # The canary drew nothing as large as the control's largest prompts, which go unjudged.
    misses_sizes: bool


def fewest_for(quantile: float) -> int:
    """Return the smallest sample whose most extreme value is a 97.5% bound on this quantile."""
    return math.ceil(math.log(0.025) / math.log(max(quantile, 1 - quantile)))


def estimate(name: str, values: Floats, quantile: float) -> Estimate:
    if len(values) < fewest_for(quantile):
        return Estimate(name=name)
    draws = _Bootstrap(values, _resamples(len(values)), seed=0)
    logs = np.log(np.maximum(draws.quantiles([quantile])[:, 0], 1e-6))
    low, high = _interval(logs, draws.blocks)
    return Estimate(name=name, value=math.exp(logs[0]), low=low, high=high)


def contrast(control: Latencies, canary: Latencies, quantiles: Sequence[float]) -> list[Contrast]:
    count = _resamples(max(len(control), len(canary)))
    ours = _Bootstrap(control.values, count, seed=1)
    theirs = _Bootstrap(canary.values, count, seed=2)
    blocks = min(ours.blocks, theirs.blocks)
    before, after = ours.quantiles(quantiles), theirs.quantiles(quantiles)
    adjusted: Sequence[Ratio | None] = [None] * len(quantiles)
    misses_sizes = False
    if control.sizes is not None and canary.sizes is not None:
        edges = _bin_edges(control.sizes)
        our_bins, their_bins = (
            np.searchsorted(edges, sizes).astype(np.int32)
            for sizes in (control.sizes, canary.sizes)
        )
        wanted = ours.totals(our_bins, len(edges) + 1)
        drawn = theirs.totals(their_bins, len(edges) + 1)
        weights = np.divide(wanted, drawn, out=np.zeros_like(wanted), where=drawn > 0)
        beyond = np.mean(control.sizes > (canary.sizes.max() + _SIZE_OFFSET) * _MUCH_LARGER)
        misses_sizes = bool(beyond > 0.01 and beyond * len(canary) > _FEWEST_MISSED)
        adjusted = _ratios(
            ours.quantiles(quantiles, our_bins, (drawn > 0).astype(float)),
            theirs.quantiles(quantiles, their_bins, weights),
            blocks,
        )
        if not len(edges):
            adjusted = _ratios(before, after, blocks)
    return [
        Contrast(float(before[0, at]), float(after[0, at]), raw, adjusted[at], misses_sizes)
        for at, raw in enumerate(_ratios(before, after, blocks))
    ]


def mean_with_interval(name: str, values: Floats) -> Estimate:
    """Estimate the mean of values that each stand for a block of time."""
    mean = float(values.mean())
    half = _t(len(values)) * float(values.std(ddof=1)) / math.sqrt(len(values))
    return Estimate(name=name, value=mean, low=max(0, mean - half), high=mean + half)


def effective_size(hits: Floats, totals: Floats) -> float:
    """Return the effective sample size, which is smaller when hits come in bursts."""
    total, blocks = float(totals.sum()), int(np.count_nonzero(totals))
    share = float(hits.sum()) / total
    if blocks < 2 or share in (0, 1):
        return total
    variance = float(((hits - share * totals) ** 2).sum()) / total**2 * blocks / (blocks - 1)
    return min(total, share * (1 - share) / variance) if variance else total


def effective_requests(hits: Floats) -> float:
    """Return the effective size of a series of zeros and ones, taken in consecutive blocks."""
    blocks = _block_of(len(hits))
    sums, sizes = np.bincount(blocks, hits), np.bincount(blocks)
    return effective_size(sums.astype(float), sizes.astype(float))


def share_with_interval(name: str, hits: Floats) -> Estimate:
    """Estimate the share of ones, with Wilson's interval."""
    share, size = float(hits.mean()), effective_requests(hits)
    middle = (share + Z**2 / (2 * size)) / (1 + Z**2 / size)
    half = Z * math.sqrt(share * (1 - share) / size + Z**2 / (4 * size**2)) / (1 + Z**2 / size)
    low = max(0, middle - half) if share else 0
    return Estimate(name=name, value=share, low=low, high=min(1, middle + half))


class _Bootstrap:
    """Resamples of one sample, as a count for each block. Row 0 is the sample itself."""

    def __init__(self, values: Floats, count: int, seed: int) -> None:
        self._values = values
        self._order = np.argsort(values).astype(np.int32)
        self._block = _block_of(len(values))
        self.blocks = int(self._block[-1]) + 1
        evenly = np.full(self.blocks, 1 / self.blocks)
        drawn = np.random.default_rng(seed).multinomial(self.blocks, evenly, size=count)
        self._counts = np.vstack([np.ones(self.blocks), drawn])

    def totals(self, bins: Indexes, count: int) -> Floats:
        """Count the requests of each bin in every resample."""
        table = np.bincount(self._block * count + bins, minlength=self.blocks * count)
        return np.asarray(self._counts @ table.reshape(self.blocks, count), dtype=float)

    def quantiles(
        self, quantiles: Sequence[float], bins: Indexes | None = None, weights: Floats | None = None
    ) -> Floats:
        """Return one row per resample. `weights` has each resample's weight for each bin."""
        # Requests of one block and bin weigh the same. So the sorted values are summed by stretch
        # for all resamples at once, and each resample walks only the stretch that holds its answer.
        kinds, mass = self._block, self._counts
        if bins is not None and weights is not None:
            kinds = kinds * weights.shape[1] + bins
            mass = (mass[:, :, None] * weights[:, None, :]).reshape(len(mass), -1)
        kinds = kinds[self._order]
        length = -(-len(kinds) // min(_MOST_STRETCHES, math.isqrt(len(kinds))))
        stretches = [kinds[start : start + length] for start in range(0, len(kinds), length)]
        table = np.empty((len(stretches), mass.shape[1]))
        for index, stretch in enumerate(stretches):
            table[index] = np.bincount(stretch, minlength=mass.shape[1])
        found = np.empty((len(mass), len(quantiles)))
        for row, below in enumerate((mass @ table.T).cumsum(axis=1)):
            for column, wanted in enumerate(below[-1] * np.asarray(quantiles)):
                index = int(below.searchsorted(wanted))
                within = mass[row].take(stretches[index]).cumsum()
                step = within.searchsorted(wanted - below[index] + within[-1])
                found[row, column] = self._values[
                    self._order[index * length + min(step, len(within) - 1)]
                ]
        if weights is None:
            found[0] = np.quantile(self._values, quantiles)  # Interpolated, as other tools give it.
        return found


def _resamples(size: int) -> int:
    """Use fewer resamples for a large sample, where they cost more and matter less."""
    return 500 if size < 10_000 else 200


def _block_of(count: int) -> Indexes:
    # Few and long, so that a burst seldom spans two; they still grow in number with the sample.
    blocks = min(count, max(20, round(2 * count ** (1 / 3))))
    return (np.arange(count) * blocks // count).astype(np.int32)


def _bin_edges(sizes: Floats) -> Floats:
    count = min(_MOST_BINS, max(1, len(sizes) // _FEWEST_IN_A_BIN))
    middles = (np.arange(count) + 0.5) / count
    typical = np.log(np.quantile(sizes, middles, method="nearest") + _SIZE_OFFSET)
    distinct = [typical[0]]
    for size in typical:
        if size - distinct[-1] > _SAME_SIZE:
            distinct.append(size)
    centres = np.array(distinct)
    return np.asarray(np.exp((centres[:-1] + centres[1:]) / 2) - _SIZE_OFFSET, dtype=float)


def _ratios(before: Floats, after: Floats, blocks: int) -> list[Ratio]:
    logs = np.log(np.maximum(after, RESOLUTION_MS) / np.maximum(before, RESOLUTION_MS))
    bounds = [_interval(column, blocks) for column in logs.T]
    return [
        Ratio(ratio=math.exp(centre), low=low, high=high)
        for centre, (low, high) in zip(logs[0], bounds, strict=True)
    ]


def _interval(logs: Floats, blocks: int) -> tuple[float, float]:
    """Return the resamples' central 95%, widened because few blocks understate the spread."""
    low, high = np.quantile(logs[1:], [0.025, 0.975]) - logs[0]
    widen = _t(blocks) / Z * math.sqrt(blocks / (blocks - 1))
    return math.exp(logs[0] + min(low, 0) * widen), math.exp(logs[0] + max(high, 0) * widen)


@cache
def _t(blocks: int) -> float:
    """Return the 97.5% quantile of Student's t for the mean of this many blocks."""
    # With t = sqrt(df) * tan(angle), the density is proportional to cos(angle) ** (df - 1).
    edges = np.linspace(0, math.pi / 2, 20_001)
    area = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (blocks - 2))
    return math.sqrt(blocks - 1) * math.tan(np.interp(0.95 * area[-1], area, edges[1:]))
