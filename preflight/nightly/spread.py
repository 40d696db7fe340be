"""How much nights differ from one another by chance."""

import math
from itertools import pairwise
from statistics import fmean

from ..evidence.latency import Metric
from ..evidence.nightly import Night
from ..latency.canary.rule import verdict_on
from ..latency.statistics import RESOLUTION_MS
from .baseline import LATENCY_NIGHTS

_STEPS = 30
# As on a control chart: the mean step between neighbours is 1.128 standard deviations, and
# three of those are allowed. A slow slide takes small steps, so it can't widen its own limit.
_STEP_TO_SIGMA = 1.128
_SIGMAS = 3


def allow_for_spread(metric: Metric, nights: list[Night], max_ratio: float) -> None:
    """Widen the metric's interval, and judge it again."""
    if not (metric.ratio and metric.low and metric.high):
        return
    sigma = fmean(_steps(nights, metric.name, max_ratio)[-_STEPS:] or [0]) / _STEP_TO_SIGMA
    allowed = _SIGMAS * sigma * math.sqrt(1 + 1 / LATENCY_NIGHTS)
    below, above = math.log(metric.ratio / metric.low), math.log(metric.high / metric.ratio)
    metric.low = metric.ratio / math.exp(math.hypot(below, allowed))
    metric.high = metric.ratio * math.exp(math.hypot(above, allowed))
    metric.verdict = verdict_on(metric, max_ratio)
    metric.more_requests = None


def _steps(nights: list[Night], name: str, max_ratio: float) -> list[float]:
    """A step into a suspect night, or onto a new baseline, may be a change and not chance."""
    ordinary = [
        (night, math.log(max(each.value, RESOLUTION_MS)))
        for night in nights
        for each in night.latency
        if night.passed and each.name == name and each.value is not None
        if all((m.ratio or 0) <= max_ratio for m in night.latency_ratios if m.name == name)
    ]
    return [
        abs(after - before)
        for (earlier, before), (later, after) in pairwise(ordinary)
        if later.latency_baseline or not earlier.latency_baseline
    ]
