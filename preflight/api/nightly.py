"""Nightly runs, and the baseline that they are compared with."""

from pathlib import Path

from anyio.from_thread import start_blocking_portal

from ..config.tier import Tier
from ..errors import UsageError
from ..evals.expiry import expire_prompts
from ..evals.reference import NewReference
from ..evidence.document import ALL_TIERS
from ..evidence.files import require_writable
from ..evidence.history import read_history
from ..evidence.lifecycle import lifecycle
from ..evidence.nightly import Baseline, Night, Nightly
from ..evidence.observer import SILENT, Observer
from ..evidence.run import Run
from ..gate.plan import Plan
from ..latency.workload import drawn
from ..nightly.baseline import pin
from ..nightly.night import TierNight, nightly_plan
from ..nightly.schedule import run_nights
from ..notify.nights import announce_night
from ..notify.webhook import Webhook
from ..promote.verify import identity_changes
from ..replicas.members import find_members
from ..report.formats import Report
from ..send.tasks import gather
from .settings import choose_tier, choose_tiers, open_config, replay_flags


async def run_nightly(
    *tiers: str | Tier,
    notify_env: str | None = None,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Nightly:
    """Run these tiers, or all of the config's, and say what changed since each one's baseline."""
    loaded, store = open_config(config, evidence_dir)
    plans = [nightly_plan(loaded, tier) for tier in choose_tiers(loaded, tiers, settings)]
    webhook = None if notify_env is None else Webhook(notify_env, observer.warn)
    summary = Nightly(tier=ALL_TIERS)
    if dry_run:
        lines = []
        for plan, timed in plans:
            lines += [_describe(plan, timed), *(await find_members(loaded, plan.tier)).listed()]
        observer.planned(lines)
        return summary
    for plan, _ in plans:
        require_writable(store.newest_path(Night, plan.tier.name))
    expire_prompts(loaded)
    nights = [TierNight(plan, timed, store) for plan, timed in plans]

    def describe() -> str:
        return "; ".join(filter(None, map(TierNight.describe, nights))) or "measuring latency"

    observer.began(summary, store.root)
    with observer.progress(describe):
        await run_nights(nights, summary, observer.tell)
    if webhook:
        report = Report([summary], store, replay_flags=replay_flags(loaded, evidence_dir, settings))
        await gather(announce_night(night, report, store, webhook) for night in summary.tiers)
    return summary


def run_baseline(
    tier: str | Tier | None = None,
    run: Run | str | Path | None = None,
    *,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
) -> Baseline:
    """Pin a run, or its id or folder, for nights to be compared with; or the newest pass.

    Where the tier has `suites`, they are run, and the answers kept as its reference.
    """
    loaded, store = open_config(config, evidence_dir)
    chosen = choose_tier(loaded, tier, {})
    history = read_history(store, chosen.name)
    wanted = run.run_id if isinstance(run, Run) else run
    pinned = pin(history, None if wanted is None else str(wanted))
    reference = NewReference(chosen) if chosen.keeps_reference else None
    if dry_run:
        asking = f", and keep what {chosen.base_url} answers" if reference else ""
        observer.planned([f"would pin the run {pinned.baseline_run_id}{asking}."])
        return pinned
    if reference:
        pinned.has_reference = _recorded(reference, history.run(pinned.baseline_run_id), observer)
    with lifecycle(pinned, store):
        observer.began(pinned, store.root)
        if reference and pinned.has_reference:
            reference.keep(store.folder(pinned))
    expire_prompts(loaded)
    return pinned


def _recorded(reference: NewReference, run: Night | None, observer: Observer) -> bool:
    # In a thread of its own, since the caller may be inside an event loop.
    with observer.progress(reference.describe), start_blocking_portal() as portal:
        if why := portal.call(reference.record, observer.tell):
            raise UsageError(f"nothing was pinned, since the suites could not be run: {why}")
    changes = identity_changes(run.serve, reference.result.serve) if run is not None else ()
    if other := [change.message for change in changes if change.code != "serve-restarted"]:
        observer.warn(f"the reference stays as it was: since that run, {other[0]}")
    return not other


def _describe(plan: Plan, timed: bool) -> str:
    line = f"{plan.tier.name}: would run {', '.join(plan.names)}"
    if timed:
        line += f", and time {drawn(plan.tier.load, seed=0)}"
    return line
