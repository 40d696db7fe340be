"""The gate, on one tier or on several."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..config.tier import Tier
from ..evidence.document import ALL_TIERS, worst
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import SILENT, Observer
from ..evidence.run import Run, Runs
from ..evidence.store import Store
from ..gate.check import Check, CheckFunction
from ..gate.plan import Plan, PlannedCheck, make_plan
from ..gate.runner import Gate, new_run
from ..replicas.gate import ReplicaGate, open_gate
from ..replicas.members import find_members
from .settings import choose_tier, choose_tiers, open_config, seconds, warn_unused

# No tier can have this name.
APART = "_pytest"


async def run_gate(
    tier: str | Tier | None = None,
    *,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    wait: float | str = 0,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Run:
    """Gate a tier, write its evidence and return it. `settings` override the tier's keys."""
    loaded, store = open_config(config, evidence_dir)
    wait = seconds("wait", wait)
    plan = make_plan(loaded, choose_tier(loaded, tier, settings))
    _warn_of_unused([plan], settings, observer)
    if dry_run:
        observer.planned(await _describe(plan))
        return new_run(plan)
    gate = await open_gate(plan, store, wait=wait)
    observer.began(gate.evidence, store.root)
    return await observed(gate, observer, wait)


async def run_gates(
    *tiers: str | Tier,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    wait: float | str = 0,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Runs:
    """Gate these tiers, or all of the config's. They take turns, since they may share a GPU."""
    loaded, store = open_config(config, evidence_dir)
    wait = seconds("wait", wait)
    plans = [make_plan(loaded, tier) for tier in choose_tiers(loaded, tiers, settings)]
    _warn_of_unused(plans, settings, observer)
    summary = Runs(tier=ALL_TIERS)
    if dry_run:
        observer.planned([line for plan in plans for line in await _describe(plan)])
        return summary
    observer.began(summary, store.root)
    with lifecycle(summary, None, lambda: worst(run.verdict for run in summary.tiers)):
        for plan in plans:
            gate = await open_gate(plan, store, wait=wait)
            summary.tiers.append(gate.evidence)
            await observed(gate, observer, wait)
    return summary


async def run_as_check(
    name: str,
    function: CheckFunction,
    tier: str | None,
    *,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    **settings: object,
) -> tuple[Run, Path]:
    """Gate a tier with this one function, run once. Returns the evidence and its file.

    It is kept apart from the tier's own runs, so that `verify` and nights never take it for one.
    """
    loaded, store = open_config(config, evidence_dir)
    store = Store(store.root / APART)
    plan = make_plan(loaded, choose_tier(loaded, tier, settings))
    api = plan.tier.api[0]
    step = PlannedCheck(Check(name, function), None, asked_by_name=False, repeatable=False, api=api)
    run = await (
        await open_gate(replace(plan, tier=plan.tier.over(api), steps=[step]), store)
    ).run()
    return run, store.path(run)


async def observed(gate: Gate | ReplicaGate, observer: Observer, wait: float = 0) -> Run:
    with observer.progress(gate.describe):
        return await gate.run(wait=wait, tell=observer.tell)


def _warn_of_unused(plans: list[Plan], settings: Mapping[str, object], observer: Observer) -> None:
    if not any(step.check.name == "tools" for plan in plans for step in plan.steps):
        warn_unused(observer, settings, ["tool_batch"], "the check tools is not run")


async def _describe(plan: Plan) -> list[str]:
    tier = plan.tier
    what = (
        f"{tier.name}: would run {', '.join(plan.names)} against {tier.base_url}, with a window of "
        f"{tier.needle_ctx:,} tokens and {tier.tool_batch} tool requests at once."
    )
    return [what, *(await find_members(plan.config, tier)).listed()]
