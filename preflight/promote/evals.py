"""Whether a stored comparison vouches for a tier's answers."""

from collections.abc import Iterator
from pathlib import Path

from ..config.secrets import without_secrets
from ..config.units import spoken_duration
from ..evals.drift_prompts import DRIFT
from ..evals.recording import manner_of
from ..evidence.codes import finding
from ..evidence.document import Finding, now, verdict_of
from ..evidence.evals import Comparison
from ..evidence.store import Store, UnreadableError, read
from ..wire.target import Target
from .verify import identity_changes


def judge_comparison(
    target: Target, store: Store, *, allow_simulated: bool
) -> tuple[Comparison | None, list[Finding]]:
    """The tier's newest comparison, and what speaks against it."""
    tier = target.tier.name
    if (path := next(store.newest_first(Comparison, tier), None)) is None:
        return None, [finding("eval-missing", f"{store.root / tier} holds no comparison")]
    try:
        result = read(Comparison, path)
    except UnreadableError as error:
        return None, [finding("eval-missing", str(error))]
    verdicts = {result.verdict, verdict_of(result.findings), result.graded or "pass"}
    if not result.finished_at or verdicts != {"pass"}:
        return result, [finding("eval-not-passing", f"see {path}")]
    flaws = [*_other_serve(result, target), *_too_lenient(result, target, allow_simulated)]
    findings = [finding("eval-outdated", f"{path}: {flaw}") for flaw in flaws]
    control, candidate = result.control, result.candidate
    if (control.base_url, control.serve) == (candidate.base_url, candidate.serve):
        findings.append(finding("eval-against-itself", f"both sides were {control.base_url}"))
    return result, findings


def _other_serve(result: Comparison, target: Target) -> Iterator[str]:
    tier, side = target.tier, result.candidate
    if side.serve is None or side.base_url != tier.base_url:
        yield f"its candidate was {side.base_url or side.source}"
        return
    if side.model not in (target.model, *target.names_of_model):
        yield f"its candidate was the model {side.model}"
    if (side.settings, side.manner) != (without_secrets(tier.settings), manner_of(tier)):
        yield "the tier's settings have changed"
    # A restart counts too: it may bring a KV cache or an adapter that no fingerprint shows.
    yield from (each.message for each in identity_changes(side.serve, target.identity))


def _too_lenient(result: Comparison, target: Target, allow_simulated: bool) -> Iterator[str]:
    tier = target.tier
    began = min(result.candidate.measured_at or result.started_at, result.started_at)
    if (age := (now() - began).total_seconds()) > tier.eval_max_age:
        yield f"its candidate's answers are {spoken_duration(age)} old"
    if result.max_drop > tier.max_drop:
        yield f"it allowed a drop of {result.max_drop:g}, and the tier allows {tier.max_drop:g}"
    if result.simulated and not allow_simulated:
        yield "it was measured on the simulator"
    ran = {each.name for each in result.suites} | ({DRIFT} if result.drift else set())
    if left_out := [name for each in tier.suites if (name := Path(each).name) not in ran]:
        yield f"it did not run {', '.join(left_out)}"
    elif not result.suites and result.changed is not False:
        yield "the model changed, and no graded suite says that it is not worse"
