"""Search for the highest rate of requests that a serve sustains within its limits."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

import numpy as np

from ..config.latency import Load
from ..evidence.latency import RateStep
from ..generate.search import bisect_length
from .load import RAMP_S
from .statistics import Floats
from .workload import Workload, drawn

Measure = Callable[[Workload], Awaitable[RateStep]]

REQUESTS_A_RATE = 400
_MOST_STREAMS = 2048
_QUIET_REQUESTS, _MOST_REQUESTS = 24, 20_000
# A load lasts at least this many latencies, so that its start and its end weigh little.
_WAVES_CLOSED, _WAVES_OPEN = 8, 20
_ARRIVALS_DRAWN = 200_000
_SATURATED_GAIN = 1.1
# At its full throughput a serve would never clear a queue.
_SHARE_OF_THROUGHPUT = 0.97
_DESCENT, RESOLUTION = 0.7, 1.05
# Rates are bisected as whole numbers of this fraction of a request a second.
_UNIT = 1e-6


class RateSearch:
    """Closed loops find the serve's throughput, and open loops the highest rate below it."""

    def __init__(self, load: Load, requests: int, seed: int, measure: Measure) -> None:
        self._load, self._requests, self._seed, self._measure = load, requests, seed, measure
        # This is the load that shows why the rate can be no higher.
        self.bound: RateStep | None = None

    async def quiet(self, requests: int = _QUIET_REQUESTS) -> RateStep:
        return await self._measure(self._workload(requests, concurrency=1))

    async def run(self, quiet: RateStep) -> None:
        rate = await self._ceiling(quiet)
        latency_s, too_high = quiet.seconds / quiet.requests, None

        async def holds(units: int) -> bool:
            rate = units * _UNIT
            requests = max(self._requests, math.ceil(min(_WAVES_OPEN * latency_s * rate, 1e6)))
            step = await self._measure(self._workload(requests, rate=rate))
            self.bound = step if step.broke else self.bound
            return not step.broke

        while not await holds(round(rate / _UNIT)):
            too_high, rate = rate, rate * _DESCENT
            # Here four requests in five would meet no other, even with one slot.
            if rate < 0.2 / latency_s:
                return
        if too_high:
            low, high = round(rate / _UNIT), round(too_high / _UNIT)
            await bisect_length(low, high, holds, ratio=RESOLUTION)

    async def _ceiling(self, quiet: RateStep) -> float:
        """Double the streams until that adds little, and return the highest rate to try."""
        best, streams = _throughput(quiet), 2
        while streams <= _MOST_STREAMS:
            # Streams start one after another, which must be a small part of the load's time.
            least = 2 * best * max(0.5, 10 * streams * RAMP_S)
            requests = max(_QUIET_REQUESTS, _WAVES_CLOSED * streams, math.ceil(least))
            self.bound = await self._measure(self._workload(requests, concurrency=streams))
            if self.bound.broke:
                return 2 * best
            best, before = max(best, _throughput(self.bound)), best
            if best < _SATURATED_GAIN * before:
                break
            streams *= 2
        else:
            assert self.bound
            self.bound.client_was_busy = True
        return _SHARE_OF_THROUGHPUT * best

    def _workload(self, requests: int, concurrency: int = 1, rate: float | None = None) -> Workload:
        requests = min(requests, max(_MOST_REQUESTS, self._requests))
        changes = {"requests": requests, "concurrency": concurrency, "rate": rate}
        workload = drawn(self._load.model_copy(update=changes), self._seed)
        if rate is None:
            return workload
        dues = (_typical_arrivals(requests, self._seed) / rate).tolist()
        timed = zip(workload.shapes, dues, strict=True)
        return Workload([replace(shape, due_s=due) for shape, due in timed], None)


def _typical_arrivals(count: int, seed: int) -> Floats:
    """Return Poisson arrivals at exactly one a second, which are as bursty as is usual.

    In a few hundred requests, one draw's bursts can move the result by 20%. So this takes, of many
    draws, the one whose waits in a simple queue are nearest to the median.
    """
    draws = max(20, _ARRIVALS_DRAWN // count)
    gaps = np.random.default_rng(abs(seed)).exponential(size=(draws, count - 1))
    gaps /= gaps.mean(axis=1, keepdims=True)
    traits = []
    for busy in (0.5, 0.7, 0.8, 0.9, _SHARE_OF_THROUGHPUT):
        work = np.cumsum(busy - gaps, axis=1)
        waits = work - np.minimum(np.minimum.accumulate(work, axis=1), 0)
        traits += [np.quantile(waits, 0.95, axis=1), waits.mean(axis=1)]
    first, _, last = (np.median(third, axis=1) for third in np.array_split(waits, 3, axis=1))
    table = np.array([*traits, last - first])
    usual = np.median(table, axis=1, keepdims=True)
    distances = ((table - usual) / table.std(axis=1, keepdims=True)) ** 2
    return np.append(0, gaps[distances.sum(axis=0).argmin()].cumsum())


def _throughput(step: RateStep) -> float:
    return step.requests / step.seconds
