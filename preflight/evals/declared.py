"""Judge drift from a reference. A declared change excuses only the drift that came with it."""

from pathlib import Path
from typing import NamedTuple

from ..config.tier import Tier
from ..config.urls import address_of
from ..evidence.codes import Effect
from ..evidence.evals import Drift, Eval
from ..evidence.store import write
from .drift import is_hardware_drift, judge_drift
from .drift_prompts import DRIFT
from .reference import declared_changes, declared_facts
from .samples import digest
from .stored import StoredEval, open_eval

_NEAR_LIMIT = "drift-near-limit"


class Objection(NamedTuple):
    code: str
    seen: str
    effect: Effect | None = None


class DriftJudge:
    """A serve's first answers after a declared change are the standard for its later ones.

    They are stored beside the reference, so a new reference starts without any.
    """

    def __init__(self, reference: StoredEval) -> None:
        self._reference = reference
        self._folder = reference.path.parent
        # They are listed now, so that replicas which are checked together don't see each other's.
        self._paths = sorted(self._folder.glob("declared-*.json"))

    def judge(
        self, replica: Tier, now: Eval, *, remember: bool = False
    ) -> tuple[Drift, list[Objection]]:
        """Return the drift from the reference, and what to report of it."""
        reference = self._reference
        drift = _drift_since(reference, now)
        if now.manner.get("api") == "embeddings":
            # No declaration makes moved vectors fit the index again.
            code = "vectors-moved" if drift.changed else "drift-unknown"
            return drift, [] if drift.changed is False else [Objection(code, drift.detail)]
        if not (declared := declared_changes(reference.result, now)):
            return drift, _undeclared(drift, replica, reference, drift.detail)

        another, objections = f"another {', '.join(declared)}", []
        if drift.changed is not False and (first := self._first_answers(now)):
            later = _drift_since(first, now)
            seen = f"it has had {another} since {first.result.started_at:%Y-%m-%d}, and after that"
            objections = _undeclared(later, replica, first, f"{seen}: {later.detail}")
            if any(objection.code != _NEAR_LIMIT for objection in objections):
                return drift, objections
        if remember:
            self._remember(now)
        if drift.changed:
            objections.append(Objection("model-changed", f"with {another}: {drift.detail}"))
        elif drift.changed is None:
            # The graded suites judge it. With none, only drift near the limit may pass.
            is_graded = any(suite.kind != "drift" for suite in reference.result.suites)
            effect: Effect | None = "warns" if is_graded or drift.margin == "near" else None
            objections.append(Objection("drift-unknown", drift.detail, effect))
        return drift, objections

    def _first_answers(self, now: Eval) -> StoredEval | None:
        """Return this serve's own, or else those of a replica with the same declared facts."""
        if (own := self._path(now)) in self._paths:
            return open_eval(own)
        alike = (path for path in self._paths if path.name.startswith(_prefix(now)))
        return next(map(open_eval, alike), None)

    def _remember(self, now: Eval) -> None:
        # Answers that are too few or too noisy would hide any later change.
        is_steady = judge_drift(now.samples, now.samples).changed is False
        if is_steady and not (path := self._path(now)).exists():
            write(path, now)

    def _path(self, now: Eval) -> Path:
        return self._folder / f"{_prefix(now)}{digest(address_of(now.base_url))}.json"


def _prefix(now: Eval) -> str:
    return f"declared-{digest(declared_facts(now))}-"


def _undeclared(drift: Drift, replica: Tier, since: StoredEval, seen: str) -> list[Objection]:
    if drift.changed is False:
        return []
    if is_hardware_drift(drift, replica, since.result.base_url):
        return [Objection(_NEAR_LIMIT, f"against {since.result.base_url}: {seen}")]
    return [Objection("drift-undeclared" if drift.changed else "drift-unknown", seen)]


def _drift_since(stored: StoredEval, now: Eval) -> Drift:
    before = [sample for sample in stored.samples() if sample.suite == DRIFT]
    return judge_drift(before, [sample for sample in now.samples if sample.suite == DRIFT])
