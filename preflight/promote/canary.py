"""Whether a stored canary result vouches for a tier."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from ..config.secrets import without_secrets
from ..config.units import spoken_duration
from ..evidence.codes import finding
from ..evidence.document import Finding, now, verdict_of
from ..evidence.latency import Canary
from ..send.target import Target
from .verify import identity_changes

# A time that names no zone is read as UTC.
_WIDEST_ZONE = timedelta(hours=14)


def judge_canary(
    result: Canary, path: Path, target: Target, allow_simulated: bool
) -> list[Finding]:
    latencies = {metric.verdict for metric in result.metrics if metric.name != "error_rate"}
    verdicts = {result.verdict, verdict_of(result.findings)}
    if not result.finished_at or latencies != {"pass"} or verdicts != {"pass"}:
        return [finding("canary-not-passing", f"see {path}")]
    flaws = _flaws(result, target, allow_simulated)
    return [finding("canary-outdated", f"{path}: {flaw}") for flaw in flaws]


def _age(result: Canary, max_age: float) -> Iterator[str]:
    """Yield a flaw if the traffic is too old. It may be far older than its comparison."""
    measured = result.canary.measured_at
    if measured is None and result.source == "records":
        yield "its records do not tell on which day they were made; give them ISO dates"
        return
    age = (now() - min(measured or result.started_at, result.started_at)).total_seconds()
    if age > max_age:
        yield f"its traffic is {spoken_duration(age)} old"
    elif measured and measured - result.started_at > _WIDEST_ZONE:
        yield f"its records are dated {measured:%Y-%m-%d}, which was still to come"


def _flaws(result: Canary, target: Target, allow_simulated: bool) -> Iterator[str]:
    tier, arm = target.tier, result.canary
    yield from _age(result, tier.canary_max_age)
    for errors in (metric for metric in result.metrics if metric.name == "error_rate"):
        before, after = errors.control or 0, errors.canary or 0
        if after - before > tier.max_error_rise + 1e-9 or max(before, after) > tier.max_error_rate:
            yield f"its errors went from {before:.2%} to {after:.2%}, which the tier does not allow"
    if result.max_ratio > tier.max_ratio:
        yield f"it allowed {result.max_ratio:g}x, and the tier allows {tier.max_ratio:g}x"
    if result.simulated and not allow_simulated:
        yield "it was measured on the simulator"
    if arm.settings not in (None, without_secrets(tier.settings)):
        yield "the tier's settings have changed"
    if arm.serve is None:
        return
    if arm.base_url != tier.base_url or arm.model not in target.names_of_model:
        yield f"it measured {arm.model} at {arm.base_url}"
    for change in identity_changes(arm.serve, target.identity):
        if change.code != "serve-restarted":
            yield change.message
