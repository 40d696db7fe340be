"""Delete old runs, except those that a baseline or a decision still needs."""

import logging
import shutil
from datetime import timedelta

from ..evals.expiry import run_id_at
from ..evals.reference import first_reference
from ..evidence.document import now
from ..evidence.history import History
from ..evidence.kinds import KINDS, read_any
from ..evidence.nightly import Baseline, Night
from ..evidence.promotion import Receipt, RollbackReceipt
from ..evidence.store import Store, UnreadableError
from .baseline import baseline_for, latency_baseline

_log = logging.getLogger(__name__)
_DECISIONS = {kind.FILE_NAME for kind in (Receipt, RollbackReceipt, Baseline)}


def prune(store: Store, history: History, tonight: Night, keep_days: int) -> None:
    # A receipt that can't be read may name any run.
    if any(path.name in _DECISIONS for path in history.unreadable):
        _log.debug("%s: not pruning, since a receipt is unreadable", history.tier)
        return
    kept = _needed(history, tonight) | {path.parent.name for path in history.unreadable}
    if reference := first_reference(store, history.tier):
        kept.add(reference.parent.name)
    cutoff = run_id_at(now() - timedelta(days=min(keep_days, 100_000)))
    for folder in store.run_folders(history.tier):
        if folder.name >= cutoff or folder.name in kept:
            continue
        results = [path for kind in KINDS.values() if (path := folder / kind.FILE_NAME).exists()]
        try:
            if [read_any(path) for path in results]:
                _log.debug("%s: pruning the run %s", history.tier, folder.name)
                shutil.rmtree(folder, ignore_errors=True)
        except UnreadableError:
            continue  # It may be a later release's, and is not ours to judge.


def _needed(history: History, tonight: Night) -> set[str | None]:
    baseline = baseline_for(tonight, history)
    needed: set[str | None] = {tonight.run_id, None if baseline is None else baseline.run_id}
    # A night that measured nothing must not cost the tier its latency baseline.
    load = next((night.load for night in [tonight, *history.nights[::-1]] if night.load), None)
    needed |= {night.run_id for night in latency_baseline(load, baseline, history)}
    for decision in history.decisions:
        needed.add(decision.run_id)
        if isinstance(decision, Baseline):
            needed.add(decision.baseline_run_id)
        else:
            needed |= {decision.evidence_run_id, decision.canary_run_id, decision.compare_run_id}
    return needed
