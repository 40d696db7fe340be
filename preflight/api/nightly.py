"""Nightly runs, and the baseline that they are compared with."""

from pathlib import Path

from ..config.tier import Tier
from ..evidence.document import ALL_TIERS
from ..evidence.files import require_writable
from ..evidence.history import read_history
from ..evidence.lifecycle import lifecycle
from ..evidence.nightly import Baseline, Night, Nightly
from ..gate.plan import Plan
from ..latency.workload import drawn
from ..nightly.baseline import pin
from ..nightly.night import TierNight, nightly_plan
from ..nightly.schedule import run_nights
from ..replicas.members import find_members
from .observer import SILENT, Observer
from .settings import choose_tier, choose_tiers, open_config


async def run_nightly(
    *tiers: str | Tier,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Nightly:
    """Run these tiers, or all of the config's, and say what changed since each one's baseline."""
    loaded, store = open_config(config, evidence_dir)
    plans = [nightly_plan(loaded, tier) for tier in choose_tiers(loaded, tiers, settings)]
    summary = Nightly(tier=ALL_TIERS)
    if dry_run:
        lines = []
        for plan, timed in plans:
            lines += [_describe(plan, timed), *(await find_members(loaded, plan.tier)).listed()]
        observer.planned(lines)
        return summary
    for plan, _ in plans:
        require_writable(store.newest_path(Night, plan.tier.name))
    nights = [TierNight(plan, timed, store) for plan, timed in plans]

    def describe() -> str:
        return "; ".join(filter(None, map(TierNight.describe, nights))) or "measuring latency"

    observer.began(summary, store.root)
    with observer.progress(describe):
        await run_nights(nights, summary, observer.tell)
    return summary


def run_baseline(
    tier: str | Tier | None = None,
    run: str | Path | None = None,
    *,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
) -> Baseline:
    """Pin a run, by its id or its folder, for nights to be compared with; or the newest pass."""
    loaded, store = open_config(config, evidence_dir)
    history = read_history(store, choose_tier(loaded, tier, {}).name)
    pinned = pin(history, None if run is None else str(run))
    if dry_run:
        observer.planned([f"would pin the run {pinned.baseline_run_id}."])
        return pinned
    with lifecycle(pinned, store):
        observer.began(pinned, store.root)
    return pinned


def _describe(plan: Plan, timed: bool) -> str:
    line = f"{plan.tier.name}: would run {', '.join(plan.names)}"
    if timed:
        line += f", and time {drawn(plan.tier.load, seed=0)}"
    return line
