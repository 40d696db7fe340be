"""Record a tier's reference during a night, or grade a changed serve against it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..config.tier import Tier
from ..errors import UsageError
from ..evals.drift_prompts import DRIFT
from ..evals.reference import NewReference, graded_suites, reference_of, suites_lacking, ungraded
from ..evals.regrading import Regrading, on_replica
from ..evals.stored import StoredEval, open_eval
from ..evidence.codes import finding
from ..evidence.nightly import Night
from ..evidence.run import Replica, Result, Run, check_of
from ..evidence.store import Store

# A year of nights is read at once. The night's candidate.json has every answer.
_FLIPS_KEPT = 5


async def grade(
    night: Night, run: Run, replicas: Sequence[Tier], store: Store, tell: Callable[[str], None]
) -> None:
    """Grade every replica that a declared change has moved, or record what the reference lacks."""
    tier, folder = replicas[0], store.folder(run)
    try:
        if (path := reference_of(store, tier.name)) is None:
            if run.passed and await _record(night, new := NewReference(tier), tell):
                new.keep(folder)
            return
        reference, drifts = open_eval(path), _drift_results(run)
        lacking = suites_lacking(reference.result, tier)
        if changed := [r for r in replicas if _moved_as_declared(drifts.get(r.base_url))]:
            night.findings += ungraded(reference.result, tier)
            await _regrade(night, reference, changed, folder, tell)
        elif lacking and run.passed and tier.base_url in drifts:
            new = NewReference(tier, lacking)
            if await _record(night, new, tell):
                new.add_to(reference)
    except UsageError as error:
        night.findings.append(finding("reference-missing", str(error)))


async def _record(night: Night, reference: NewReference, tell: Callable[[str], None]) -> bool:
    tell("recording the reference")
    if why := await reference.record(tell):
        night.findings.append(finding("reference-missing", why))
    return not why


def _drift_results(run: Run) -> dict[str, Result]:
    serves: list[Run | Replica] = [*run.replicas] or [run]
    return {
        serve.base_url: result
        for serve in serves
        for result in serve.results
        if check_of(result.name) == DRIFT and result.metrics
    }


def _moved_as_declared(drift: Result | None) -> bool:
    return bool(drift and drift.metrics.get("declared") and drift.metrics["changed"] is not False)


async def _regrade(
    night: Night,
    reference: StoredEval,
    replicas: list[Tier],
    folder: Path,
    tell: Callable[[str], None],
) -> None:
    if not (names := graded_suites(reference.result, replicas[0])):
        return
    regrading = Regrading(reference, names, replicas)
    try:
        await regrading.run(folder, tell)
    finally:
        for replica, result in zip(replicas, regrading.comparisons.values(), strict=True):
            # The check has reported the drift.
            found = [f for f in result.findings if f.code not in ("model-changed", "drift-unknown")]
            night.findings += on_replica(replica, found)
            for suite in result.suites:
                suite.replica = replica.base_url if replica.has_replicas else None
                night.suites.append(suite.model_copy(update={"flips": suite.flips[:_FLIPS_KEPT]}))
