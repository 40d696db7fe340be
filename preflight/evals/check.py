"""Drift against the tier's baseline, as a check."""

from typing import cast

from ..errors import UsageError, innermost
from ..evidence.evals import Drift
from ..evidence.store import Store
from ..gate.serve import Serve, parts_of
from ..wire.protocols import PROTOCOLS
from ..wire.target import UnreachableError
from .drift import judge_drift
from .drift_prompts import DRIFT
from .recording import Recording
from .reference import declared_changes, reference_of
from .stored import open_eval


async def measure_drift(serve: Serve) -> None:
    """Ask the baseline's drift prompts again. A change fails, unless one has been declared."""
    asker, scorecard = parts_of(serve)
    path = reference_of(Store(asker.session.config.evidence_dir), serve.tier.name)
    if path is None:
        serve.skip("the tier has no reference; give it `suites`, and run `preflight baseline`")
    scorecard.has_graded = True
    try:
        stored = open_eval(path)
        before = [each for each in stored.samples() if each.suite == DRIFT]
        api = str(stored.result.manner.get("api"))
        target = asker.target.over(api) if api in PROTOCOLS else asker.target
        recording = Recording(target.tier, stored.result.seed)
        recording.copy(stored, [DRIFT], None)
        await recording.connect(target)
        await recording.answer()
    except* UnreachableError as errors:
        serve.report(*cast(UnreachableError, innermost(errors)).problem)
    except* UsageError as errors:
        serve.report("drift-unknown", str(innermost(errors)))
    else:
        declared = declared_changes(stored.result, recording.result)
        _report(serve, judge_drift(before, recording.result.samples), declared)


def _report(serve: Serve, drift: Drift, declared: list[str]) -> None:
    serve.metrics |= drift.model_dump(mode="json") | {"declared": [*declared]}
    serve.summarise(drift.detail)
    if drift.changed and drift.method == "vectors":
        # No declaration makes them fit the index again.
        serve.report("vectors-moved", drift.detail)
    elif drift.changed and declared:
        serve.report("model-changed", f"with another {', '.join(declared)}: {drift.detail}")
    elif drift.changed:
        serve.report("drift-undeclared", drift.detail)
    elif drift.changed is None:
        serve.report("drift-unknown", drift.detail, effect="warns" if declared else None)
