"""Estimate how much nights differ from one another by chance."""

import math
from itertools import pairwise, takewhile
from statistics import fmean, median_low

from ..evidence.latency import Metric
from ..evidence.nightly import Night
from ..latency.canary.rule import METRICS, verdict_on
from ..latency.statistics import RESOLUTION_MS
from .baseline import LATENCY_NIGHTS

_STEPS = 30
# As on a control chart: the mean step between neighbours is 1.128 standard deviations, and
# three of those are allowed. A slow slide takes small steps, so it can't widen its own limit.
_STEP_TO_SIGMA = 1.128
_SIGMAS = 3
# The largest ratio that the spread can excuse on the first, second and third slow night in a row.
_MOST_EXCUSED = (3, 2, 1)
# A baseline night is an outlier when it is this much slower than the middle one, or the quickest.
_OVER_THE_MIDDLE, _OVER_THE_QUICKEST = 1.5, 2


def slow_outliers(baseline: list[Night], name: str) -> set[str]:
    """Return the ids of the baseline nights that were too slow to be a control for this metric."""
    values = {night.run_id: value for night in baseline if (value := _value(night, name))}
    if not values:
        return set()
    limit = _OVER_THE_MIDDLE * median_low(values.values())
    # One night's tail can be far quicker by chance, but its median cannot.
    if METRICS[name] == 0.5:
        limit = min(limit, _OVER_THE_QUICKEST * min(values.values()))
    return {run_id for run_id, value in values.items() if value > limit}


def allow_for_spread(metric: Metric, nights: list[Night], max_ratio: float) -> None:
    """Widen the metric's interval, and judge it again."""
    if not (metric.ratio and metric.low and metric.high):
        return
    sigma = fmean(_steps(nights, metric.name, max_ratio)[-_STEPS:] or [0]) / _STEP_TO_SIGMA
    allowed = _SIGMAS * sigma * math.sqrt(1 + 1 / LATENCY_NIGHTS)
    latest = reversed(nights[1 - len(_MOST_EXCUSED) :])
    streak = list(takewhile(lambda night: _was_slow(night, metric.name, max_ratio), latest))
    allowed = min(allowed, math.log(_MOST_EXCUSED[len(streak)]))
    below, above = math.log(metric.ratio / metric.low), math.log(metric.high / metric.ratio)
    metric.low = metric.ratio / math.exp(math.hypot(below, allowed))
    metric.high = metric.ratio * math.exp(math.hypot(above, allowed))
    metric.verdict = verdict_on(metric, max_ratio)
    metric.more_requests = None


def _steps(nights: list[Night], name: str, max_ratio: float) -> list[float]:
    """Return the steps between ordinary nights. Others may be real changes, and not chance."""
    ordinary = [
        (night, math.log(value))
        for night in nights
        if night.passed and (value := _value(night, name)) and not _was_slow(night, name, max_ratio)
    ]
    return [
        abs(after - before)
        for (earlier, before), (later, after) in pairwise(ordinary)
        if later.latency_baseline or not earlier.latency_baseline
    ]


def _value(night: Night, name: str) -> float | None:
    value = next((found.value for found in night.latency if found.name == name), None)
    return None if value is None else max(value, RESOLUTION_MS)


def _was_slow(night: Night, name: str, max_ratio: float) -> bool:
    ratios = (metric.ratio or 0 for metric in night.latency_ratios if metric.name == name)
    return max(ratios, default=0) > max_ratio
