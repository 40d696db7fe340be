"""Choose the run that a night is compared with. Only a promotion or a pin moves it."""

from pathlib import Path

from ..errors import UsageError
from ..evals.drift_prompts import DRIFT
from ..evidence.history import History
from ..evidence.nightly import Baseline, Night, same_workload
from ..evidence.run import REPLICAS, check_of

LATENCY_NIGHTS = 3


def baseline_for(tonight: Night, history: History) -> Night | None:
    """Return the run last promoted or pinned, or else the first pass, of this workload if any."""
    for made in reversed(history.standing_decisions()):
        run_id = made.baseline_run_id if isinstance(made, Baseline) else made.evidence_run_id
        if (chosen := history.run(run_id)) is not None:
            return chosen
    passing = [run for run in history.runs if run.passed]
    alike = (run for run in passing if same_workload(run, tonight))
    return next(alike, passing[0] if passing else None)


def nights_since(baseline: Night | None, history: History) -> list[Night]:
    """Return the passing nights since the baseline that measured latency."""
    return [
        night
        for night in history.nights
        if night.passed and night.load and baseline is not None and night.run_id >= baseline.run_id
    ]


def latency_baseline(load: object, baseline: Night | None, history: History) -> list[Night]:
    alike = [night for night in nights_since(baseline, history) if night.load == load]
    return alike[:LATENCY_NIGHTS]


def pin(history: History, wanted: str | None) -> Baseline:
    """Pin the run with this id, id prefix or folder, or else the newest run that passed."""
    if wanted is None:
        passing = [run for run in history.runs if _gate_passed(run) and not run.replicas_left_out]
        found = passing[-1:]
    else:
        names = Path(wanted).parts[-2:]
        found = [run for run in history.runs if run.run_id.startswith(names)]
    if len(found) != 1:
        which = "passing run" if wanted is None else f"single run {wanted!r}"
        raise UsageError(f"the tier {history.tier} has no {which} on record")
    if not _gate_passed(found[0]):
        raise UsageError(f"the run {found[0].run_id} did not pass, so it can't be a baseline")
    if found[0].replicas_left_out:
        raise UsageError(f"the run {found[0].run_id} left replicas out, so it can't be a baseline")
    return Baseline(tier=history.tier, baseline_run_id=found[0].run_id)


def _gate_passed(run: Night) -> bool:
    """A run that failed only on latency or drift may be pinned: that is how they are accepted."""
    drifted = {n for n, status in run.statuses.items() if check_of(n) == DRIFT and status != "pass"}
    others = {name: status for name, status in run.statuses.items() if name not in drifted}
    has_passed = any(status == "pass" for name, status in others.items() if name != REPLICAS)
    return has_passed and set(others.values()) <= {"pass", "skipped"}
