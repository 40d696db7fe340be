"""The `drift` check, which compares a serve with its tier's reference."""

from dataclasses import replace
from typing import cast

from ..errors import UsageError, innermost
from ..evidence.store import Store
from ..gate.plan import Plan, make_plan
from ..gate.serve import Serve, parts_of
from ..wire.protocols import PROTOCOLS
from ..wire.unreachable import UnreachableError
from .declared import DriftJudge
from .drift_prompts import DRIFT
from .recording import Recording
from .reference import declared_changes, reference_of
from .stored import open_eval


def with_vector_drift(plan: Plan, store: Store) -> Plan:
    """Add `drift` to a plan that checks the embeddings of a tier with a reference."""
    tier = plan.tier
    names = {step.check.name for step in plan.steps}
    is_due = tier.api[0] == "embeddings" and "embeddings" in names and DRIFT not in names
    if not is_due or not reference_of(store, tier.name):
        return plan
    drift = make_plan(plan.config, tier.model_copy(update={"checks": (f"{DRIFT}@embeddings",)}))
    return replace(plan, steps=[*plan.steps, *drift.steps])


async def measure_drift(serve: Serve) -> None:
    """Ask the reference's drift prompts again. A change fails, unless it was declared."""
    asker, scorecard = parts_of(serve)
    path = reference_of(Store(asker.session.config.evidence_dir), serve.tier.name)
    if path is None:
        serve.skip("the tier has no reference; give it `suites`, and run `preflight baseline`")
    scorecard.has_graded = True
    try:
        judge = DriftJudge(stored := open_eval(path))
        api = str(stored.result.manner.get("api"))
        target = asker.target.over(api) if api in PROTOCOLS else asker.target
        recording = Recording(target.tier, stored.result.seed)
        recording.copy(stored, [DRIFT], None)
        await recording.connect(target)
        await recording.answer()
        recording.finish()
        drift, objections = judge.judge(serve.tier, recording.result, remember=True)
    except* UnreachableError as errors:
        serve.report(*cast(UnreachableError, innermost(errors)).problem)
    except* (UsageError, OSError) as errors:
        serve.report("drift-unknown", str(innermost(errors)))
    else:
        declared = declared_changes(stored.result, recording.result)
        serve.metrics |= drift.model_dump(mode="json") | {"declared": [*declared]}
        serve.summarise(drift.detail)
        for code, seen, effect in objections:
            serve.report(code, seen, effect=effect)
