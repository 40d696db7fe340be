"""Compare two arms by their histograms on a Prometheus server.

Stock buckets are too coarse to give a quantile. What they do give exactly is the share of
requests above an edge, so that is what is compared.
"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from ...evidence.codes import finding
from ...evidence.document import Finding
from ...evidence.latency import Canary, Metric
from ...wire.prometheus import Prometheus
from ..statistics import RESOLUTION_MS, Floats, Z, effective_size, fewest_for
from . import rule
from .confounds import confounds, warnings_about
from .plausibility import SHORTER
from .rule import Judged
from .scraped import Histogram, ScrapedArm, read_arm

# Above an edge that most requests pass, the share can't grow enough to fail.
_LARGEST_SHARE = 0.7
# A share is taken as at least this part of the percentile's own, so that 0 to 0 can pass.
_SMALLEST_SHARE = 0.2
_DRAWS = 4000


async def compare_histograms(result: Canary, server: Prometheus, skip_warmup: float) -> None:
    control = await read_arm(server, result.control.source, skip_warmup)
    canary = await read_arm(server, result.canary.source, skip_warmup)
    for described, arm in ((result.control, control), (result.canary, canary)):
        described.requests = arm.requests
        described.errors = round(arm.errors.failed) if arm.errors else None
        described.measured_at = (
            datetime.fromtimestamp(arm.measured_at, UTC) if arm.measured_at else None
        )
    # SGLang's TTFT of an unstreamed request includes some decoding, so like is held against like.
    ttft = _first_that_both_have(control, canary, "streamed", "unstreamed") or "ttft"
    itl = _first_that_both_have(control, canary, "tpot", "itl") or "tpot"
    if itl == "itl":
        result.findings += _steps_differ(control, canary)
    result.findings += _shorter_replies(control, canary)
    judged: list[Judged] = []
    for column, kind in (("ttft_ms", ttft), ("itl_ms", itl)):
        pair = control.histograms[kind], canary.histograms[kind]
        judged += _judge_column(column, pair, (control.requests, canary.requests), result)
    judged.append(_judge_errors(control, canary, result))
    result.metrics = [metric for metric, _ in judged]
    result.confounds = confounds(control.conditions, canary.conditions)
    result.findings += [*(found for _, found in judged if found), *warnings_about(result.confounds)]


def _first_that_both_have(control: ScrapedArm, canary: ScrapedArm, *kinds: str) -> str | None:
    def is_enough(kind: str) -> bool:
        return min(arm.histograms[kind].count for arm in (control, canary)) >= rule.FEWEST_REQUESTS

    return next(filter(is_enough, kinds), None)


def _steps_differ(control: ScrapedArm, canary: ScrapedArm) -> Iterator[Finding]:
    """Report arms whose steps yield different numbers of tokens, if ITL is timed by the step."""
    if not (control.output_tokens and canary.output_tokens):
        yield finding("itl-per-step", "ITL is timed by the step, and an arm has no count of tokens")
        return
    ours, theirs = (
        ((arm.output_tokens or 0) - arm.requests) / arm.histograms["itl"].count
        for arm in (control, canary)
    )
    if ours > theirs * rule.CLEARLY_SLOWER:
        yield finding("itl-per-step", f"the tokens of a step fell from {ours:.2f} to {theirs:.2f}")


def _shorter_replies(control: ScrapedArm, canary: ScrapedArm) -> Iterator[Finding]:
    if min(control.requests, canary.requests) < rule.FEWEST_REQUESTS:
        return
    ours, theirs = ((arm.output_tokens or 0) / arm.requests for arm in (control, canary))
    if 0 < theirs <= ours * SHORTER:
        seen = f"the mean reply went from {ours:,.0f} tokens to {theirs:,.0f}"
        yield finding("replies-shorter", seen)


def _judge_errors(control: ScrapedArm, canary: ScrapedArm, result: Canary) -> Judged:
    arms = {"control": control, "canary": canary}
    unseen = [f"the {name} {arm.blind_spot}" for name, arm in arms.items() if arm.blind_spot]
    if canary.down_share - control.down_share > result.max_error_rise:
        down = f"the canary was down for {canary.down_share:.1%} of its scrapes"
        unseen.append(f"{down}, and nothing counts the requests of that time")
    if canary.lost_share - control.lost_share > result.max_error_rise:
        shares = f"{canary.lost_share:.1%} of the canary's HTTP 200s"
        unseen.append(f"the engine ended no request for {shares}, against {control.lost_share:.1%}")
    if not (control.errors and canary.errors):
        why = "; ".join(unseen) or "no request of an arm has ended"
        return Metric(name="error_rate"), finding("errors-unknown", why)
    judged = rule.judge_errors(control.errors, canary.errors, result)
    result.findings += rule.doubt_errors(judged[0], unseen)
    return judged


def _judge_column(
    column: str, pair: tuple[Histogram, Histogram], requests: tuple[int, int], result: Canary
) -> Iterator[Judged]:
    have = round(min(*requests, *(histogram.count for histogram in pair)))
    wanted = rule.QUANTILES[column]
    judged = [_judge(name, at, pair, requests, have, result) for name, at in wanted.items()]
    yield from judged
    # A change within one bucket moves no share, but it moves the mean.
    if all(metric.verdict == "pass" for metric, _ in judged):
        mean = _mean_ratio(column.replace("_ms", "_mean"), *pair)
        if mean and (mean.ratio or 0) > result.max_ratio:
            yield rule.judge(mean, result.max_ratio, have)


def _judge(
    name: str,
    quantile: float,
    pair: tuple[Histogram, Histogram],
    requests: tuple[int, int],
    have: int,
    result: Canary,
) -> Judged:
    if have < (need := max(rule.FEWEST_REQUESTS, fewest_for(quantile))):
        return rule.too_few(Metric(name=name), have, need)

    ours, theirs = pair
    edges = sorted(ours.buckets.keys() & theirs.buckets.keys())[:-1]
    shares = {edge: _share(ours, edge) for edge in edges}
    usable = [edge for edge, share in shares.items() if share <= _LARGEST_SHARE]
    if not usable:
        unseen = f"{name} lies above every edge that the arms share"
        return Metric(name=name), finding("buckets-coarse", unseen, effect="inconclusive")
    edge = min(usable, key=lambda edge: abs(shares[edge] - (1 - quantile)))
    floor = (1 - quantile) * _SMALLEST_SHARE
    if shares[edge] < floor:
        far = f"{name}: only {shares[edge]:.1%} of the control lies above {edge * 1000:,g} ms"
        if ours.sums is None or theirs.sums is None:
            far += ", and an arm has no _sum series to give its mean"
            result.findings.append(finding("buckets-coarse", far, effect="inconclusive"))
        else:
            result.findings.append(finding("buckets-coarse", far))

    before = _draws(ours, edge, requests[0], seed=1)
    after = _draws(theirs, edge, requests[1], seed=2)
    ratios = np.maximum(after, floor) / np.maximum(before, floor)
    low, high = np.quantile(ratios, [0.025, 0.975])
    metric = Metric(name=name, control=shares[edge], canary=_share(theirs, edge))
    metric.edge_ms = round(edge * 1000, 6)
    metric.ratio = ratio = max(_share(theirs, edge), floor) / max(shares[edge], floor)
    metric.low, metric.high = min(float(low), ratio), max(float(high), ratio)
    return rule.judge(metric, result.max_ratio, have)


def _mean_ratio(name: str, control: Histogram, canary: Histogram) -> Metric | None:
    means, variance = [], 0.0
    for arm in (control, canary):
        if arm.sums is None or (mean := float(arm.sums.sum()) / arm.count) * 1000 < RESOLUTION_MS:
            return None
        between_steps = float(((arm.sums / mean - arm.buckets[math.inf]) ** 2).sum()) / arm.count**2
        # Traffic within a few steps shows no spread, so a time is taken to vary by its own size.
        variance += max(between_steps, 1 / arm.count)
        means.append(mean * 1000)
    ratio, spread = means[1] / means[0], math.exp(Z * math.sqrt(variance))
    return Metric(
        name=name,
        control=means[0],
        canary=means[1],
        ratio=ratio,
        low=ratio / spread,
        high=ratio * spread,
    )


def _above(histogram: Histogram, edge: float) -> Floats:
    return np.maximum(histogram.buckets[math.inf] - histogram.buckets[edge], 0)


def _share(histogram: Histogram, edge: float) -> float:
    return float(_above(histogram, edge).sum()) / histogram.count


def _draws(histogram: Histogram, edge: float, requests: int, seed: int) -> Floats:
    """Draw plausible values of the share. The tokens of one request count as one trial."""
    size = min(requests, effective_size(_above(histogram, edge), histogram.buckets[math.inf]))
    hits = _share(histogram, edge) * size
    return np.random.default_rng(seed).beta(hits + 0.5, size - hits + 0.5, _DRAWS)
