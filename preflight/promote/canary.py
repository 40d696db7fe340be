"""Whether a stored canary result vouches for a tier."""

from collections.abc import Iterator

from ..config.secrets import without_secrets
from ..config.units import spoken_duration
from ..evidence.codes import finding
from ..evidence.document import Finding, now, verdict_of
from ..evidence.latency import Canary
from ..evidence.store import Store, UnreadableError, read
from ..wire.target import Target
from .verify import identity_changes


def judge_canary(
    target: Target, store: Store, *, allow_simulated: bool
) -> tuple[Canary | None, list[Finding]]:
    """The tier's newest canary, and what speaks against it."""
    tier = target.tier.name
    if (path := next(store.newest_first(Canary, tier), None)) is None:
        return None, [finding("canary-missing", f"{store.root / tier} holds no canary")]
    try:
        result = read(Canary, path)
    except UnreadableError as error:
        return None, [finding("canary-missing", str(error))]
    latencies = {each.verdict for each in result.metrics if each.name != "error_rate"}
    if not result.finished_at or latencies != {"pass"} or verdict_of(result.findings) != "pass":
        return result, [finding("canary-not-passing", f"see {path}")]
    flaws = _flaws(result, target, allow_simulated)
    return result, [finding("canary-outdated", f"{path}: {flaw}") for flaw in flaws]


def _flaws(result: Canary, target: Target, allow_simulated: bool) -> Iterator[str]:
    tier, arm = target.tier, result.canary
    if (age := (now() - result.started_at).total_seconds()) > tier.canary_max_age:
        yield f"it is {spoken_duration(age)} old"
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
