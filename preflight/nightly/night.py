"""Run one tier's night: its gate, its benchmark, and the comparison with its history."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import anyio

from ..config.file import Config
from ..config.tier import Tier
from ..errors import UsageError
from ..evals.check import with_vector_drift
from ..evals.drift_prompts import DRIFT
from ..evals.reference import reference_of
from ..evidence.codes import depth_of, finding
from ..evidence.document import verdict_of, worst
from ..evidence.history import read_history
from ..evidence.lifecycle import lifecycle
from ..evidence.nightly import Night
from ..evidence.run import check_of
from ..evidence.store import Store
from ..gate.plan import Plan, make_plan
from ..gate.runner import Gate, new_run
from ..replicas.gate import ReplicaGate, gate_of
from ..replicas.members import find_members
from ..send.connect import discover
from ..send.pacing import other_traffic
from ..wire.protocols import PROTOCOLS
from ..wire.unreachable import UnreachableError
from .baseline import baseline_for
from .changes import NightChanges
from .grades import grade
from .groups import share_hardware
from .latency import LatencyWatch, NotMeasuredError, UsersCameError, measure
from .left_out import LATENCY, leave_out_latency
from .prune import prune

_log = logging.getLogger(__name__)


def nightly_plan(config: Config, tier: Tier) -> tuple[Plan, bool]:
    """Return the tier's gate plan for the night, and whether its latency is measured."""
    routed = ["route"] if tier.route and config.sections.router else []
    is_watched = tier.keeps_reference and reference_of(Store(config.evidence_dir), tier.name)
    drift = [f"{DRIFT}@{tier.api[0]}"] if is_watched else []
    wanted = tier.nightly_checks or (*tier.checks, *routed, *drift, LATENCY)
    checks = tuple(name for name in wanted if name != LATENCY or tier.latency.limits)
    if tier.keeps_reference and not is_watched:
        # Tonight records the reference, so there is nothing to measure drift against yet.
        checks = tuple(name for name in checks if check_of(name) != DRIFT)
    plan = make_plan(config, tier.model_copy(update={"checks": checks or _least(tier)}))
    plan = with_vector_drift(plan, Store(config.evidence_dir))
    # The route's proof is added by us, so a night can pass where users hide it.
    added = () if tier.nightly_checks or "route" in tier.checks else routed
    steps = [replace(s, asked_by_name=False) if s.check.name in added else s for s in plan.steps]
    is_timed = (LATENCY in wanted or "all" in wanted) and f"-{LATENCY}" not in wanted
    return replace(plan, steps=steps, is_a_night=True), is_timed


class TierNight:
    def __init__(self, plan: Plan, measures_latency: bool, store: Store) -> None:
        self.tier = plan.tier
        self.night: Night | None = None
        self._plan = plan
        self._store = store
        self._latency_due = measures_latency
        self._is_grading = False
        self._gate: Gate | ReplicaGate | None = None
        self._history = read_history(store, self.tier.name)

    def describe(self) -> str | None:
        """Return what the gate is doing, or None if it is not running."""
        return f"{self.tier.name}: {self._gate.describe()}" if self._gate else None

    async def gate(self, tell: Callable[[str], None]) -> None:
        tell("checks")
        plan, evidence = self._plan, new_run(self._plan)
        replicas: list[Tier] = []
        try:
            members = await find_members(plan.config, self.tier)
            self._gate = gate = gate_of(plan, members, self._store)
            evidence = gate.evidence
            await gate.run(tell=tell)
            replicas = members.asked
        except UsageError as error:
            self.night = Night.of(evidence)
            self.night.findings.append(finding("tier-not-run", str(error)))
            # The refused gate left no folder, so the night will need one of its own.
            self.night.run_id, self._latency_due = "", False
            _log.debug("%s: not run, since its gate was refused", self.tier.name)
        finally:
            self._gate = None
            if evidence.finished_at:
                self.night = Night.of(evidence)
        if self.night is not None and replicas and self.tier.keeps_reference:
            self._is_grading = True
            await grade(self.night, evidence, replicas, self._store, tell)
            self._is_grading = False

    async def time(self, tell: Callable[[str], None]) -> None:
        night = self.night
        if night is None or not self._latency_due:
            return
        if night.was_answered and (users := await self._users_nearby()):
            self._leave_out_latency(night, users)
            return
        tell("latency")
        baseline = baseline_for(night, self._history)
        watch = LatencyWatch(self.tier, night, baseline, self._history, self._store)
        try:
            if not night.was_answered:
                raise NotMeasuredError("the serve does not answer")
            with anyio.move_on_after(self.tier.deadline) as scope:
                await watch.run(partial(measure, self.tier))
            if scope.cancelled_caught:
                night.findings.append(finding("out-of-time", "the benchmark passed the deadline"))
        except UsersCameError as error:
            self._leave_out_latency(night, str(error))
        except NotMeasuredError as error:
            night.latency_note = f"not compared: {error}"
            # After a failed gate they are more symptoms of its cause.
            night.findings += error.findings if night.passed else []
        _log.debug("%s: latency: %s", self.tier.name, night.latency_note or "compared")
        self._latency_due = False

    async def _users_nearby(self) -> str | None:
        """Look for users of any tier on this hardware, who would be slowed and spoil timings."""
        if self.tier.allow_busy:
            return None
        for tier in self._plan.config.tiers():
            if share_hardware(tier, self.tier) and (sign := await _traffic_on(tier)):
                return f"{tier.name} is busy with users: {sign}"
        return None

    def _leave_out_latency(self, night: Night, users: str) -> None:
        night.latency_note, self._latency_due = f"not compared: {users}", False
        is_required = LATENCY in (self.tier.nightly_checks or ())
        leave_out_latency(night, self._history, users, is_required=is_required)

    def conclude(self) -> Night:
        """Store the night, however far it got."""
        if self.night is None:
            night, store = Night(tier=self.tier.name, base_url=self.tier.base_url), None
        else:
            night, store = self.night, self._store
        with lifecycle(night, store, lambda: worst([night.verdict, verdict_of(night.findings)])):
            if self.night is None or self._latency_due or self._is_grading:
                night.findings.append(finding("interrupted", "the night was interrupted"))
            baseline = baseline_for(night, self._history)
            comparison = NightChanges(night, baseline, self._history)
            night.baseline_run_id = baseline.run_id if baseline is not None else None
            night.changes, night.flaky = comparison.changes(), comparison.flaky()
            night.findings = sorted([*night.findings, *comparison.findings()], key=depth_of)
        against = night.baseline_run_id or "none yet"
        _log.debug("%s: night: %s (baseline: %s)", night.tier, night.verdict, against)
        if store and (keep_days := self._plan.config.sections.keep_days):
            prune(store, self._history, night, keep_days)
        return night


async def _traffic_on(tier: Tier) -> str | None:
    try:
        return await other_traffic((await discover(tier)).activity)
    except (UnreachableError, UsageError):
        return None  # The tier's own gate says so.


def _least(tier: Tier) -> tuple[str, ...]:
    """Return the lightest checks that show each of the tier's APIs to work."""
    return tuple(dict.fromkeys(PROTOCOLS[api].default_checks[0] for api in tier.api))
