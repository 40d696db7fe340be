"""Compare two arms by their histograms on a Prometheus server.

Stock buckets are too coarse to give a quantile. What they do give exactly is the share of
requests above an edge, so that is what is compared.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ...errors import UsageError
from ...evidence.codes import finding
from ...evidence.latency import Canary, Metric
from ...wire.engines import ENGINES
from ...wire.engines.base import SeriesNames
from ...wire.prometheus import Prometheus, Series, matchers
from ..statistics import Floats, effective_size, fewest_for
from . import rule
from .confounds import Conditions, confounds, warnings_about
from .rule import Errors, Judged

# Above an edge that most requests pass, the share can't grow enough to fail.
_LARGEST_SHARE = 0.7
# A share is taken as at least this part of the percentile's own, so that 0 to 0 can pass.
_SMALLEST_SHARE = 0.2
_DRAWS = 4000

# By a bucket's upper edge in seconds: how many observations each step had at or under it.
Histogram = dict[float, Floats]


@dataclass(frozen=True)
class _Arm:
    histograms: dict[str, Histogram]
    errors: Errors | None
    conditions: Conditions

    @property
    def requests(self) -> int:
        return round(float(self.histograms["ttft_ms"][math.inf].sum()))


async def compare_histograms(result: Canary, server: Prometheus, skip_warmup: float) -> None:
    control = await _read_arm(server, result.control.source, skip_warmup)
    canary = await _read_arm(server, result.canary.source, skip_warmup)
    for described, arm in ((result.control, control), (result.canary, canary)):
        described.requests = arm.requests
        described.errors = round(arm.errors.failed) if arm.errors else None
    judged = [_judge(name, control, canary, result) for name in rule.METRICS]
    if control.errors and canary.errors:
        judged.append(rule.judge_errors(control.errors, canary.errors))
    else:
        unknown = finding("errors-unknown", "an arm has no count of its ended requests")
        judged.append((Metric(name="error_rate"), unknown))
    result.metrics = [metric for metric, _ in judged]
    result.confounds = confounds(control.conditions, canary.conditions)
    result.findings += [*(found for _, found in judged if found), *warnings_about(result.confounds)]


def _judge(name: str, control: _Arm, canary: _Arm, result: Canary) -> Judged:
    column, quantile = rule.METRICS[name]
    ours, theirs = control.histograms[column], canary.histograms[column]
    observed = [float(np.sum(each.get(math.inf, 0))) for each in (ours, theirs)]
    have = round(min(control.requests, canary.requests, *observed))
    if have < (need := max(rule.FEWEST_REQUESTS, fewest_for(quantile))):
        return rule.too_few(Metric(name=name), have, need)

    shares = {edge: _share(ours, edge) for edge in sorted(ours.keys() & theirs.keys())[:-1]}
    usable = [edge for edge, share in shares.items() if share <= _LARGEST_SHARE]
    if not usable:
        unseen = f"{name} lies above every edge that the arms share"
        return Metric(name=name), finding("buckets-coarse", unseen, effect="inconclusive")
    edge = min(usable, key=lambda edge: abs(shares[edge] - (1 - quantile)))
    floor = (1 - quantile) * _SMALLEST_SHARE
    if shares[edge] < floor:
        far = f"{name}: only {shares[edge]:.1%} of the control lies above {edge * 1000:,g} ms"
        result.findings.append(finding("buckets-coarse", far))

    before, after = _draws(ours, edge, control, seed=1), _draws(theirs, edge, canary, seed=2)
    ratios = np.maximum(after, floor) / np.maximum(before, floor)
    low, high = np.quantile(ratios, [0.025, 0.975])
    metric = Metric(name=name, control=shares[edge], canary=_share(theirs, edge))
    metric.edge_ms = round(edge * 1000, 6)
    metric.ratio = ratio = max(_share(theirs, edge), floor) / max(shares[edge], floor)
    metric.low, metric.high = min(float(low), ratio), max(float(high), ratio)
    return rule.judge(metric, result.max_ratio, have)


def _above(histogram: Histogram, edge: float) -> Floats:
    return np.maximum(histogram[math.inf] - histogram[edge], 0)


def _share(histogram: Histogram, edge: float) -> float:
    return float(_above(histogram, edge).sum() / histogram[math.inf].sum())


def _draws(histogram: Histogram, edge: float, arm: _Arm, seed: int) -> Floats:
    """Plausible values of the share. ITL counts tokens, but a request's tokens move together."""
    size = min(arm.requests, effective_size(_above(histogram, edge), histogram[math.inf]))
    hits = _share(histogram, edge) * size
    return np.random.default_rng(seed).beta(hits + 0.5, size - hits + 0.5, _DRAWS)


async def _read_arm(server: Prometheus, selector: str, skip_warmup: float) -> _Arm:
    labels = matchers(selector)
    names, ttft = await _find_engine(server, labels)
    # The arm's cold start is where its series begin, which may be within the window.
    scraped = np.isfinite([values for _, values in ttft]).sum(axis=0) > 0
    began = int(np.argmax(scraped))
    kept = slice(began + math.ceil(skip_warmup / server.step_s), None)
    seconds = int(scraped[1:][kept].sum()) * server.step_s

    async def counted(name: str | None) -> Floats | None:
        found = await server.read(name, labels) if name else []
        return np.sum([_increases(v)[kept] for _, v in found], axis=0) if found else None

    itl = await server.read(f"{names.itl}_bucket", labels)
    histograms = {"ttft_ms": _histogram(ttft, kept), "itl_ms": _histogram(itl, kept)}
    requests = float(histograms["ttft_ms"][math.inf].sum())
    prompts, cached = await counted(names.prompt_tokens), await counted(names.cached_tokens)
    hit_rate = uncached = None
    if prompts is not None and cached is not None and prompts.sum() and requests:
        hit_rate = float(cached.sum() / prompts.sum())
        uncached = float(prompts.sum() - cached.sum()) / requests
    queues = [values[1:][kept] for _, values in await server.read(names.queued or "", labels)]
    queue = float(np.nansum(queues)) * server.step_s / seconds if queues and seconds else None

    errors = None
    if names.failed and (ended := await counted(names.ended)) is not None and ended.sum():
        failed = np.zeros_like(ended)
        for _, values in await server.read(names.failed[0], labels, names.failed[1]):
            # Such a series may be made by its first failures, which count too.
            values[began] = np.nan_to_num(values[began])
            failed += _increases(values)[kept]
        ended = np.maximum(ended, failed)
        errors = Errors(float(failed.sum()), float(ended.sum()), effective_size(failed, ended))
    rate = requests / seconds if seconds else None
    return _Arm(histograms, errors, Conditions(rate, hit_rate, uncached, queue))


async def _find_engine(server: Prometheus, labels: str) -> tuple[SeriesNames, list[Series]]:
    for names in (engine.series for engine in ENGINES if engine.series.ttft):
        found = await server.read(f"{names.ttft}_bucket", labels)
        if any(series.get("le") == "+Inf" for series, _ in found):
            return names, found
    raise UsageError(f"Prometheus has no TTFT histogram of vLLM or SGLang for {{{labels}}}")


def _histogram(buckets: list[Series], kept: slice) -> Histogram:
    steps: dict[float, list[Floats]] = defaultdict(list)
    for labels, values in buckets:
        steps[float(labels.get("le", "inf"))].append(_increases(values)[kept])
    # An edge that only some of the arm's replicas have would undercount.
    replicas = len(steps.get(math.inf, ()))
    return {edge: np.sum(rows, axis=0) for edge, rows in steps.items() if len(rows) == replicas}


def _increases(values: list[float]) -> Floats:
    """A counter's growth in each step. One that fell was restarted, and counts from zero."""
    grown, last = np.zeros(len(values) - 1), values[0]
    for step, value in enumerate(values[1:]):
        if math.isfinite(value):
            grown[step] = 0 if math.isnan(last) else value - last if value >= last else value
            last = value
    return grown
