"""What the evidence folder holds about one tier."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from .nightly import Baseline, Night, same_workload
from .promotion import Receipt, RollbackReceipt
from .run import Run
from .store import Store, UnreadableError, read


@dataclass
class History:
    """A tier's runs and decisions. Each list has the oldest first."""

    tier: str
    # Every finished gate run, summed up as a night; and those among them that were nights.
    runs: list[Night] = field(default_factory=list)
    nights: list[Night] = field(default_factory=list)
    # What the operator did to move the baseline.
    decisions: list[Receipt | Baseline] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)

    def run(self, run_id: str | None) -> Night | None:
        return next((run for run in self.runs if run.run_id == run_id), None)

    def standing_run(self) -> Night | None:
        """Return the newest run, unless it is a pass that leaves an earlier failure untested."""
        failures: list[Night] = []
        for run in self.runs:
            if run.passed:
                failures = [failure for failure in failures if not _clears(run, failure)]
            else:
                failures.append(run)
        of_all_replicas = [run for run in self.runs if not run.replicas_left_out]
        return next(reversed(failures or of_all_replicas or self.runs), None)

    def standing_decisions(self) -> list[Receipt | Baseline]:
        """Return the pins and promotions, without the promotions that were rolled back."""
        standing: list[Receipt | Baseline] = []
        for decision in self.decisions:
            if isinstance(decision, Baseline) or decision.outcome == "promoted":
                standing.append(decision)
            elif decision.kind == "rollback" and decision.outcome == "rolled-back":
                promotions = (
                    earlier for earlier in reversed(standing) if isinstance(earlier, Receipt)
                )
                undone = next((p for p in promotions if p.new_digest == decision.old_digest), None)
                standing = [earlier for earlier in standing if earlier is not undone]
        return standing


def read_history(store: Store, tier: str) -> History:
    history = History(tier)
    for folder in store.run_folders(tier):
        names = set(os.listdir(folder)) if os.access(folder, os.R_OK) and folder.is_dir() else set()
        # A night sums up its gate run, which is far larger and then need not be read.
        for kind in (Night, Run, Receipt, RollbackReceipt, Baseline):
            if kind.FILE_NAME not in names:
                continue
            path = folder / kind.FILE_NAME
            try:
                _add(history, read(kind, path, without=("observations", "samples")))
                break
            except UnreadableError as error:
                history.unreadable[path] = str(error)
    return history


def _add(history: History, document: object) -> None:
    match document:
        case Receipt() | Baseline():
            history.decisions.append(document)
        case Night(finished_at=finished) if finished:
            history.runs.append(document)
            history.nights.append(document)
        case Run(finished_at=finished) if finished:
            history.runs.append(Night.of(document))


def _clears(passing: Night, failure: Night) -> bool:
    if passing.replicas_left_out:
        return set(passing.replicas_left_out) <= set(failure.replicas_left_out)
    tested = {name for name, status in passing.statuses.items() if status == "pass"}
    failed = {
        name for name, status in failure.statuses.items() if status in ("fail", "inconclusive")
    }
    is_a_repeat = passing.base_url == failure.base_url and same_workload(passing, failure)
    return not passing.partial or (is_a_repeat and failed <= tested)
