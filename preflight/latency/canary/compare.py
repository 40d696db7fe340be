"""Compare two arms' request records."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from ...config.tier import BARE_TIER
from ...config.units import spoken_size
from ...evidence.codes import depth_of, finding
from ...evidence.latency import Arm, Canary, Metric, SizeBand
from ..records import Records
from ..statistics import Latencies, contrast, effective_requests, fewest_for
from . import rule
from .confounds import bursts_differ, conditions_of, confounds, warnings_about
from .plausibility import doubts_about_files, shorter_replies
from .rule import ErrorCounts, Judged

_MOSTLY = 0.9
_FEWEST_IN_A_BAND = 20
_PERCENTILES = [1, *range(5, 95, 5), *range(91, 100)]


def compare(result: Canary, control: Records, canary: Records) -> None:
    """Fill in the result's arms, metrics, table by size and findings."""
    _describe(result.control, control)
    _describe(result.canary, canary)
    size = _size_column(control, canary)
    # A log may say 0 tokens where it has no count.
    has_output = result.source == "records" or control.has_output or canary.has_output
    judged = [
        *judge_latencies(control, canary, result.max_ratio, has_output=has_output),
        _judge_failures(control, canary, result),
    ]
    result.metrics = [metric for metric, _ in judged]
    if size:
        result.sized_by = "uncached tokens" if size == "uncached_tokens" else "prompt tokens"
        result.by_size = list(_bands(*(_sample(arm, "ttft_ms", size) for arm in (control, canary))))
    for metric, found in judged:
        if found and metric.verdict == "fail" and metric.name.startswith("ttft"):
            found.message += _where_it_lives(result)
        result.findings += filter(None, [found])
    doubts = list(shorter_replies(control, canary))
    if result.source == "records":
        doubts += doubts_about_files(control, canary)
    if any(doubt.verdict != "pass" for doubt in doubts):
        for metric in result.metrics:
            if metric.name in rule.METRICS and metric.verdict == "pass":
                metric.verdict = "inconclusive"
    result.findings += doubts
    unseen = [
        f"the {name}'s log has no status, so it holds only the requests that succeeded"
        for name, arm in (("control", control), ("canary", canary))
        if not arm.logs_failures
    ]
    result.findings += rule.doubt_errors(result.metrics[-1], unseen)
    result.findings.sort(key=depth_of)


def note_confounds(result: Canary, control: Records, canary: Records) -> None:
    result.confounds = confounds(conditions_of(control), conditions_of(canary))
    result.findings += [*warnings_about(result.confounds), *bursts_differ(control, canary)]
    for name, arm in (("control", control), ("canary", canary)):
        if arm.doubt and (not arm.has_starts or (name == "canary" and result.tier != BARE_TIER)):
            result.findings.append(finding("dates-ambiguous", f"in the {name}, {arm.doubt}"))


def judge_latencies(
    control: Records, canary: Records, max_ratio: float, *, has_output: bool = True
) -> Iterator[Judged]:
    size = _size_column(control, canary)
    for column in ("ttft_ms", "itl_ms") if has_output else ("ttft_ms",):
        wanted = rule.QUANTILES[column]
        ours, theirs = _sample(control, column, size), _sample(canary, column, size)
        have = min(len(ours), len(theirs))
        found = contrast(ours, theirs, list(wanted.values())) if have > 1 else []
        for index, (name, quantile) in enumerate(wanted.items()):
            metric = Metric(name=name)
            if have >= fewest_for(quantile):
                pair = found[index]
                metric = Metric(name=name, control=pair.control, canary=pair.canary)
                metric.ratio = pair.raw.ratio
            if have < (need := max(rule.FEWEST_REQUESTS, fewest_for(quantile))):
                yield rule.too_few(metric, have, need)
                continue
            metric.low, metric.high, metric.adjusted = pair.raw.low, pair.raw.high, pair.adjusted
            yield rule.judge(metric, max_ratio, have, misses_sizes=pair.misses_sizes)


def _judge_failures(control: Records, canary: Records, result: Canary) -> Judged:
    if not len(control) or not len(canary):
        return rule.too_few(Metric(name="error_rate"), 0, rule.FEWEST_REQUESTS)
    arms = (control, canary)
    ours, theirs = (ErrorCounts(a.errors, len(a), effective_requests(a.failed)) for a in arms)
    return rule.judge_errors(ours, theirs, result)


def _describe(arm: Arm, records: Records) -> None:
    arm.requests, arm.errors = len(records), records.errors
    ttfts = records.known("ttft_ms")
    bounded = [p for p in sorted({90, *_PERCENTILES}) if len(ttfts) >= fewest_for(max(p, 50) / 100)]
    values = np.percentile(ttfts, bounded).round(2).tolist() if bounded else []
    arm.ttft_ms = dict(zip(bounded, values, strict=True))
    if when := records.measured_at:
        arm.measured_at = datetime.fromtimestamp(when, UTC)


def _size_column(control: Records, canary: Records) -> str | None:
    """Choose uncached tokens if both arms mostly have them, or else whole prompts, or None."""
    for column in ("uncached_tokens", "prompt_tokens"):
        arms = (control, canary)
        if all(arm.has(column).sum() > _MOSTLY * arm.has("ttft_ms").sum() for arm in arms):
            return column
    return None


def _sample(arm: Records, column: str, size: str | None) -> Latencies:
    """Take a column's values. The few requests of unknown size get the median size."""
    chosen = arm.has(column)
    sizes = size and np.nan_to_num(getattr(arm, size)[chosen], nan=np.median(arm.known(size)))
    return Latencies(getattr(arm, column)[chosen], sizes if isinstance(sizes, np.ndarray) else None)


def _bands(control: Latencies, canary: Latencies) -> Iterator[SizeBand]:
    """Split by powers of two, and merge until each band has enough requests in both arms."""

    def band(arm: Latencies, low: float, high: float) -> Latencies:
        sizes = np.asarray(arm.sizes)
        chosen = (sizes >= low) & (sizes < high)
        return Latencies(arm.values[chosen], sizes[chosen])

    def is_full(low: float, high: float) -> bool:
        return all(len(band(arm, low, high)) >= _FEWEST_IN_A_BAND for arm in (control, canary))

    edges = [0.0]
    for edge in (2.0**power for power in range(10, 25)):
        if is_full(edges[-1], edge) and is_full(edge, math.inf):
            edges.append(edge)
    if len(edges) == 1:
        return
    for low, high in pairwise([*edges, math.inf]):
        ours, theirs = band(control, low, high), band(canary, low, high)
        [median] = contrast(ours, theirs, [0.5])
        yield SizeBand(
            from_tokens=int(low),
            to_tokens=None if high == math.inf else int(high),
            control_requests=len(ours),
            canary_requests=len(theirs),
            control=median.control,
            canary=median.canary,
            **(median.adjusted or median.raw).model_dump(),
        )


def _where_it_lives(result: Canary) -> str:
    hurt = [band for band in result.by_size if (band.low or 0) > rule.CLEARLY_SLOWER]
    if not hurt:
        return ""
    if len(hurt) == len(result.by_size):
        return "; prompts of every size are slower"
    first, last = spoken_size(hurt[0].from_tokens), hurt[-1].to_tokens
    if last is None:
        return f"; the damage is in the largest prefills, of {first} {result.sized_by} or more"
    return f"; the damage is in prefills of {first} to {spoken_size(last)} {result.sized_by}"
