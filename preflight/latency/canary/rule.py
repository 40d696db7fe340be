"""Decide whether a ratio passes, fails, or needs more requests."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from ...evidence.codes import finding
from ...evidence.document import Finding, Verdict
from ...evidence.latency import Canary, Metric, Ratio
from ..statistics import Z

# For each column, these are its metrics' names and quantiles.
QUANTILES = {
    "ttft_ms": {"ttft_p50": 0.5, "ttft_p95": 0.95},
    "itl_ms": {"itl_p50": 0.5, "itl_p90": 0.9},
}
METRICS = QUANTILES["ttft_ms"] | QUANTILES["itl_ms"]
# With fewer, one burst is the whole sample, and no interval can allow for it.
FEWEST_REQUESTS = 30
# An adjusted ratio above this is more than binning and noise leave behind.
CLEARLY_SLOWER = 1.05
# One-sided 0.5%, so that errors use half of the 1% allowed for false alarms.
_Z_FAILS = NormalDist().inv_cdf(0.995)
_MOST_TIMES_MORE = 100

Judged = tuple[Metric, Finding | None]


@dataclass(frozen=True)
class ErrorCounts:
    failed: float
    requests: float
    # This is the number of independent trials that the requests are worth.
    effective: float

    @property
    def rate(self) -> float:
        return self.failed / self.requests


def verdict_on(ratio: Ratio, max_ratio: float) -> Verdict:
    if ratio.ratio is None or ratio.low is None or ratio.high is None:
        return "inconclusive"
    if ratio.high <= max_ratio:
        return "pass"
    return "fail" if ratio.ratio > max_ratio and ratio.low > 1 else "inconclusive"


def judge(metric: Metric, max_ratio: float, requests: int, *, misses_sizes: bool = False) -> Judged:
    """Judge on the adjusted ratio, unless the raw one fails: a broken cache shows only there."""
    adjusted, said = metric.adjusted, _describe(metric)
    raw = verdict_on(metric, max_ratio)
    metric.verdict = verdict_on(adjusted or metric, max_ratio)
    if raw == "fail" and adjusted:
        metric.verdict = "fail" if (adjusted.low or 0) > CLEARLY_SLOWER else "inconclusive"
    if metric.verdict == "fail":
        return metric, finding("canary-slower", said)
    if raw == "fail":
        return metric, finding("canary-traffic-mix", f"{said}: the traffic mix may explain it")
    if misses_sizes:
        metric.verdict = "inconclusive"
        unseen = "the canary's traffic mix lacks the control's largest prompts"
        return metric, finding("canary-traffic-mix", f"{metric.name}: {unseen}")
    if metric.verdict == "pass":
        return metric, None
    return unsettled(metric, said, _more_needed(adjusted or metric, max_ratio, requests))


def unsettled(metric: Metric, said: str, more: float) -> Judged:
    digits = max(0, len(str(math.ceil(more))) - 2)
    metric.verdict, metric.more_requests = "inconclusive", math.ceil(more / 10**digits) * 10**digits
    advice = f"about {metric.more_requests:,} more requests an arm would settle it"
    return metric, finding("canary-unsettled", f"{said}; {advice}")


def too_few(metric: Metric, have: int, need: int) -> Judged:
    return unsettled(metric, f"{metric.name} has {have:,} requests in an arm", need - have)


def judge_errors(control: ErrorCounts, canary: ErrorCounts, limits: Canary) -> Judged:
    metric = Metric(name="error_rate", control=control.rate, canary=canary.rate, verdict="pass")
    if control.failed and canary.failed:
        spread = math.sqrt(sum((1 - a.rate) / (a.rate * a.effective) for a in (control, canary)))
        metric.ratio = ratio = canary.rate / control.rate
        metric.low, metric.high = ratio * math.exp(-Z * spread), ratio * math.exp(Z * spread)
    said = f"the share of failed requests went from {control.rate:.2%} to {canary.rate:.2%}"
    fewest = round(min(control.requests, canary.requests))
    # If the arms are alike, both have bursts, whichever of them happened to show one.
    worth = min(arm.effective / arm.requests for arm in (control, canary))
    if (z := _z(control, canary) * math.sqrt(worth)) > _Z_FAILS:
        metric.verdict = "fail"
        return metric, finding("canary-errors-higher", said)
    # Errors that came in one burst, or nearly enough of them, are no proof and no pass.
    if _z(control, canary) > Z:
        return unsettled(metric, said, max(1, fewest * ((_Z_FAILS / z) ** 2 - 1)))
    # Too few requests may hide any rise from the test, which is not the same as showing none.
    if canary.rate - control.rate > limits.max_error_rise + 1e-9:
        said += f", which is more than the {limits.max_error_rise * 100:g}-point rise allowed"
        return unsettled(metric, said, fewest * min(_MOST_TIMES_MORE, (_Z_FAILS / z) ** 2 - 1))
    if max(control.rate, canary.rate) > limits.max_error_rate:
        metric.verdict = "inconclusive"
        return metric, finding(
            "errors-too-many", f"{said}, and {limits.max_error_rate:.0%} is allowed"
        )
    return too_few(metric, fewest, FEWEST_REQUESTS) if fewest < FEWEST_REQUESTS else (metric, None)


def doubt_errors(metric: Metric, reasons: list[str]) -> list[Finding]:
    """Keep an error rate that misses some failures from passing. It can still fail."""
    if not reasons or metric.verdict == "fail":
        return [finding("errors-unknown", reason, effect="warns") for reason in reasons]
    metric.verdict = "inconclusive"
    return [finding("errors-unknown", reason) for reason in reasons]


def _z(control: ErrorCounts, canary: ErrorCounts) -> float:
    pooled = (control.failed + canary.failed) / (control.requests + canary.requests)
    spread = math.sqrt(pooled * (1 - pooled) * (1 / control.requests + 1 / canary.requests))
    return (canary.rate - control.rate) / spread if spread else 0


def _describe(metric: Metric) -> str:
    if metric.edge_ms is not None:
        shares = f"{metric.control:.1%} to {metric.canary:.1%}"
        return f"{metric.name}: the share above {metric.edge_ms:,g} ms went from {shares}, {metric}"
    said = f"{metric.name} went from {metric.control:,.1f} to {metric.canary:,.1f} ms, {metric}"
    if metric.adjusted and metric.adjusted.ratio != metric.ratio:
        said += f", and is {metric.adjusted} at the control's mix"
    return said


def _more_needed(ratio: Ratio, max_ratio: float, requests: int) -> float:
    """Estimate the requests needed, since an interval narrows with the root of their number."""
    low, middle, high = (math.log(x or 1) for x in (ratio.low, ratio.ratio, ratio.high))
    if middle > math.log(max_ratio):
        width, room = middle - low, middle
    else:
        width, room = high - middle, math.log(max_ratio) - middle
    return max(1, requests * min(_MOST_TIMES_MORE, (width / max(room, 1e-9)) ** 2 - 1))
