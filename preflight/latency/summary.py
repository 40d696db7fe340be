"""Turn the records of one load into estimates and findings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ..evidence.codes import Effect, finding
from ..evidence.document import Finding
from ..evidence.latency import Estimate
from ..grade.loops import RAMBLING
from ..grade.rules import MAY_BE_SLIPS
from ..prompts.sizer import was_cut
from ..send.sample import Sample
from .load import LoadDriver
from .records import Records
from .statistics import estimate, fewest_for, mean_with_interval, share_with_interval

PERCENTILES = {"ttft": (50, 95, 99), "itl": (50, 90), "stall": (50, 95)}
_WINDOWS = 10
_TOLERABLE_LAG_MS = 10
_TOLERABLE_LAG_SHARE = 0.05


def estimates(records: Records, seconds: float) -> list[Estimate]:
    if not len(records):
        return []
    found = [
        estimate(f"{kind}_p{percentile}", records.known(f"{kind}_ms"), percentile / 100)
        for kind, percentiles in PERCENTILES.items()
        for percentile in percentiles
        if kind == "ttft" or records.has_output
    ]
    if records.has_output:
        stalls = records.known("stall_ms")
        found.append(Estimate(name="stall_max", value=float(stalls.max()) if len(stalls) else None))
    found += _throughput(records, seconds)
    return [*found, share_with_interval("error_rate", records.failed)]


def percentiles(records: Records, names: Iterable[str]) -> dict[str, float]:
    """Return the sample's own value of each metric, such as ttft_p95, however small it is."""
    found = {}
    for name in names:
        kind, _, percentile = name.partition("_p")
        if len(values := records.known(f"{kind}_ms")):
            found[name] = round(float(np.quantile(values, int(percentile) / 100)), 2)
    return found


def limits_exceeded(values: Mapping[str, float], limits: Mapping[str, float]) -> list[str]:
    return [
        f"{name} is {values[name]:,.1f} ms, and the limit is {limit:,g}"
        for name, limit in limits.items()
        if values.get(name, 0) > limit
    ]


def _throughput(records: Records, seconds: float) -> Iterator[Estimate]:
    """Estimate throughput from ten windows of time, over which each request's work is spread."""
    done = records.where(records.has("ttft_ms"))
    begins = done.start - records.start[0]
    decoding = np.nan_to_num(done.itl_ms * (done.output_tokens - 1))
    lengths = np.maximum((done.ttft_ms + decoding) / 1000, 1e-6)
    edges = np.linspace(0, seconds, _WINDOWS + 1)
    shares = np.diff(np.clip((edges[:, None] - begins) / lengths, 0, 1), axis=0)
    tokens = "output_tokens" if records.has_output else "prompt_tokens"
    for name, work in (("requests", np.ones(len(done))), (tokens, getattr(done, tokens))):
        if len(done) and not np.isnan(work).any():
            yield mean_with_interval(f"{name}_per_s", shares @ work * _WINDOWS / seconds)
        else:
            yield Estimate(name=f"{name}_per_s")


def failures(driver: LoadDriver) -> Iterator[Finding]:
    counts, total = Counter(record.status for record in driver.records), len(driver.records)
    for code, first in driver.failures.items():
        message = f"{counts[code]:,} of {total:,} requests: {first}"
        yield finding(code, message, engine=driver.target.engine.name, effect="fails")
    yield from truncation(driver)
    yield from _cut_early(driver)


def broken_replies(driver: LoadDriver) -> Iterator[Finding]:
    """Hold the replies to the rules. This takes CPU, so call it after the clock has stopped."""
    counts, first = Counter[str](), dict[str, str]()
    for reply in driver.replies:
        for code, message in Sample(reply).faults_without_rambling:
            counts[code] += 1
            first.setdefault(code, message)
    waived = driver.target.tier.waived_codes
    for code, count in counts.items():
        if code not in waived:
            seen = f"{count:,} of {len(driver.records):,} requests: {first[code]}"
            # A loop only counts here if it is the whole reply, which is no slip.
            is_slip = code in MAY_BE_SLIPS - RAMBLING and count <= len(driver.replies) / 2
            effect: Effect | None = "warns" if is_slip else None
            yield finding(code, seen, engine=driver.target.engine.name, effect=effect)


def truncation(driver: LoadDriver) -> Iterator[Finding]:
    """Report a serve that drops part of a prompt, and so is quick for the wrong reason."""
    for shape, record in zip(driver.shapes, driver.records, strict=True):
        if was_cut(shape.prompt_tokens, counted := record.prompt_tokens, driver.sized_by):
            seen = f"the serve counted {counted:,} of about {shape.prompt_tokens:,} prompt tokens"
            yield finding("context-truncated", seen, engine=driver.target.engine.name)
            return


def _cut_early(driver: LoadDriver) -> Iterator[Finding]:
    """Report a lower token cap than the load's, under which the serve did less of the work."""
    capped = [reply for reply in driver.replies if reply.finish_reason == "length"]
    cut = [r for r in capped if r.output_tokens and r.output_tokens < (r.asked.max_tokens or 0) / 2]
    if len(cut) > len(driver.replies) / 2:
        seen = (
            f"{len(cut):,} of {len(driver.replies):,} replies were cut early, such as after "
            f"{cut[0].output_tokens} of {cut[0].asked.max_tokens} tokens"
        )
        fix = "Look for a token cap in the serve's flags or its router, or ask for fewer tokens."
        yield finding("replies-shorter", seen, fix=fix)


def bottleneck(driver: LoadDriver) -> Finding | None:
    ttfts = [record.ttft_ms for record in driver.records if record.ttft_ms] or [0]
    if driver.lag_ms <= max(_TOLERABLE_LAG_MS, _TOLERABLE_LAG_SHARE * float(np.median(ttfts))):
        return None
    seen = f"the client's event loop added {driver.lag_ms:.0f} ms to a request at p95"
    return finding("client-bottleneck", seen)


def judge_limits(
    metrics: list[Estimate], limits: Mapping[str, float], *, trusted: bool
) -> Iterator[Finding]:
    """Pass a limit only if the whole interval is within it. A slow client can only add time."""
    if not metrics:
        return
    for name in sorted(limits.keys() - {metric.name for metric in metrics}):
        yield finding("latency-unproven", f"{name} has a limit, and this API generates no tokens")
    for metric in metrics:
        metric.limit = limit = limits.get(metric.name)
        if limit is None:
            continue
        if metric.value is None or metric.low is None or metric.high is None:
            fewest = fewest_for(int(metric.name.rpartition("p")[2]) / 100)
            yield finding("latency-unproven", f"{metric.name} needs {fewest} timed replies")
        elif metric.high > limit:
            seen = (
                f"{metric.name} is {metric.value:,.1f} ms ({metric.low:,.1f} to {metric.high:,.1f})"
            )
            code = "latency-over-limit" if metric.low > limit and trusted else "latency-unproven"
            yield finding(code, f"{seen}, and the limit is {limit:,g}")


def judge_load(
    driver: LoadDriver, limits: Mapping[str, float]
) -> tuple[list[Estimate], list[Finding]]:
    metrics = estimates(Records.of(driver.records), driver.seconds)
    lagging = bottleneck(driver)
    over = list(judge_limits(metrics, limits, trusted=lagging is None))
    return metrics, [*failures(driver), *broken_replies(driver), *over, *filter(None, [lagging])]
