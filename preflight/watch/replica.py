"""Probe one replica for as long as it belongs to its tier."""

import math
import random
import re
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import count
from time import monotonic
from typing import Literal

import anyio

from ..config.tier import Tier
from ..config.units import spoken_duration
from ..errors import UsageError, innermost
from ..evals.drift_prompts import DRIFT
from ..evals.identity import SWAPPED, identity_api
from ..evidence.codes import depth_of, finding
from ..evidence.document import Finding, now
from ..evidence.run import Result, check_of
from ..evidence.watch import WatchCause
from ..gate.attempt import Attempt
from ..gate.plan import PlannedCheck
from ..gate.recorder import Recorder
from ..gate.session import Session
from ..gate.waivers import cover_symptoms, in_force
from ..prompts.plant import seed_of
from ..wire.reply import Problem
from ..wire.unreachable import UnreachableError, out_of_time
from .admission import GATE, Admission
from .connection import Connection
from .context import TierContext, Timer
from .probes import ANSWER, CACHE, WarmPrefix, probe, probes_over
from .state import Fault, ReplicaState
from .tally import FEWEST_CLEAN, Count, Tally, healthy_rate

CONNECTION = "connection"
# The gate can't judge a serve that gives one of these. One that has answered before has failed.
_OUTAGES = {"unreachable", "serve-loading", "no-models", "tls-failed"}
_BUSY = {"rate-limited", "queue-timeout"}
# None of these shows that the replica would fail a user.
_STAYS_READY = {*_BUSY, "budget-exhausted", "drift-unknown", "left-out"}
_MOST_PROBES_AT_A_TIME = 12
_RECONNECT_S = 3
# A replica that is being removed may stay in a cached lookup for this many intervals.
_LISTED_AFTER_LEAVING = 1.5
_HOW_OFTEN = re.compile(r"^in \d+ of the last \d+ probes: ")
# Hundreds of replicas may wait for the same thing, and every route asks each of them.
_doubt = lru_cache(maxsize=64)(finding)


def cause_of(found: Finding) -> WatchCause:
    return WatchCause(finding=found, checks=[])


def _is_constant(fault: Fault) -> bool:
    return fault.causes[0].rate == 1 and fault.causes[0].finding.verdict == "fail"


class ReplicaWatcher:
    def __init__(self, context: TierContext, tier: Tier, state: ReplicaState) -> None:
        self.tier, self.state = tier, state
        self.scope, self.timer = anyio.CancelScope(), Timer()
        self.admission = Admission(context, state)
        self.connection = Connection(state, self._restarted)
        # This counts the lookups in a row that have not listed it.
        self.unlisted = 0
        # This is set while its rounds end in an error of our own.
        self.has_crashed = False
        self.probes = self.failed_probes = self.uncached_tokens = 0
        self.last_fault: str | None = None
        self.checked_at: datetime | None = None
        self._context = context
        self._tallies = defaultdict[str, Tally](Tally)
        self._turns, self._prefix = count(), WarmPrefix()
        self._is_working = False
        self._faults_before_round: set[str] = set()
        self._lost_at = -math.inf if CONNECTION in state.faults else None
        self._checked_at = self._round_ended_at = monotonic()
        self._obstacle: Finding | None = None
        self._busy: Finding | None = None
        # These are the rollout in which this round began, and the last in which it answered.
        self._rollout = context.state.rollout
        self._answered_in: int | None = None

    async def run(self, delay: float) -> None:
        with self.scope:
            while True:
                await self.timer.sleep(delay)
                began, self._is_working = monotonic(), True
                self._faults_before_round = {*self.state.faults}
                try:
                    hurry = None if self.unlisted else await self._guarded_round()
                finally:
                    self._is_working, self._round_ended_at = False, monotonic()
                # The jitter keeps replicas that started together from being probed together.
                every = self._context.every * random.uniform(0.9, 1)
                delay = max(every - (monotonic() - began), every / 2)
                delay = delay if hurry is None else min(delay, hurry)

    @property
    def is_stalled(self) -> bool:
        """Return whether its rounds have stopped, which no fault of a serve can cause."""
        idle_for = 0 if self._is_working else monotonic() - self._round_ended_at
        return self.has_crashed or idle_for > self._context.fresh_for

    @property
    def is_diagnosing(self) -> bool:
        """Return whether a fault has just come or gone, and the round may yet explain it."""
        return self._is_working and self.state.faults.keys() != self._faults_before_round

    def faults(self) -> dict[str, Fault]:
        """Return the confirmed faults, without those that another one explains."""
        faults = self.state.faults
        if CONNECTION in faults:
            return {CONNECTION: faults[CONNECTION]}
        basic = [name for name in faults if check_of(name) == ANSWER]
        if any(_is_constant(faults[name]) for name in basic):
            return {name: faults[name] for name in faults if name in (GATE, *basic)}
        # The cache is not to blame if answers without it fail too.
        is_spoilt = any(faults[name].causes[0].finding.verdict == "fail" for name in basic)
        return {name: faults[name] for name in faults if not is_spoilt or check_of(name) != CACHE}

    def symptoms(self) -> set[str]:
        """Return the codes of its faults and the probes that fail, since garbage has many codes."""
        faults = self.faults() if self.state.was_reached else {}
        codes = {cause.finding.code for fault in faults.values() for cause in fault.causes}
        return codes | (faults.keys() - {GATE})

    def causes(self) -> list[WatchCause]:
        """Return all that keeps it from passing."""
        causes = [cause for fault in self.faults().values() for cause in fault.causes]
        if any(cause.finding.verdict == "fail" for cause in causes):
            return causes
        doubts = [self._obstacle, self._staleness()]
        if self.unlisted:
            doubts = [finding("replica-lost", "the lookup no longer lists it")]
        elif self.state.gated_for != self._wanted(self._context.state.named) and not causes:
            gate = self.admission.gate
            doing = f"its gate is running: {gate.describe()}" if gate else "its gate is due"
            doubts = [self._obstacle or self._busy or _doubt("gate-pending", doing)]
        return [*causes, *map(cause_of, filter(None, doubts))]

    def is_ready(self, causes: list[WatchCause]) -> bool:
        """Keep a replica in service while it is only busy, or gated again for a new config."""
        stale = self._staleness()
        codes = {cause.finding.code for cause in causes} - {"gate-pending"}
        codes |= {stale.code} if stale else set()
        has_failed = any(cause.finding.verdict == "fail" for cause in causes)
        return self.state.is_admitted and not has_failed and codes <= _STAYS_READY

    def _staleness(self) -> Finding | None:
        if self.checked_at is None:
            return self._busy or _doubt("watch-stale", "it has passed no probe since the start")
        if (age := monotonic() - self._checked_at) <= self._context.fresh_for:
            return None
        seen = f"it has passed no probe for {spoken_duration(age)}"
        if self._is_working:
            # The watchdog would have ended the wait if the serve showed no life.
            return finding("queue-timeout", f"{seen}, and a request is still waiting")
        return self._busy or finding("watch-stale", seen)

    def _wanted(self, rollout: int) -> str:
        return f"{self._context.demands}/{rollout}"

    def _restarted(self) -> None:
        state = self.state
        self._context.record("it has restarted", self.tier.base_url)
        self._context.references.restarted(state, self.checked_at)
        state.is_admitted, state.gated_for, state.reference = False, None, None
        state.faults = {name: fault for name, fault in state.faults.items() if name == GATE}
        self._tallies.clear()
        self._prefix = WarmPrefix()
        self.admission.restarted()

    async def _guarded_round(self) -> float | None:
        """Run a round. Return how soon the next is due, if that is sooner than usual."""
        self._rollout, crashed, obstacle, hurry = self._context.state.rollout, False, None, None
        try:
            hurry = await self._round()
        except Exception as group:
            self.connection.drop()
            if isinstance(error := innermost(group), UnreachableError):
                hurry = self._lose(error.problem)
            else:
                crashed = not isinstance(error, UsageError | OSError)
                why = f"{type(error).__name__}: {error}" if crashed else str(error)
                obstacle = finding("watch-broken", self.tier.redactor()(why))
        if obstacle and obstacle != self._obstacle:
            self._context.record(obstacle.message, self.tier.base_url)
        self.has_crashed, self._obstacle = crashed, obstacle
        return hurry

    async def _round(self) -> float | None:
        state, wanted = self.state, self._wanted(self._rollout)
        await self.connection.reach(self.tier, is_down=CONNECTION in state.faults)

        def is_gate_due() -> bool:
            is_faulty = any(name != GATE and not self._is_blind(name) for name in state.faults)
            return state.gated_for != wanted and not is_faulty and self.admission.may_start(wanted)

        admits = is_gate_due()
        if admits and self._rollout and not (state.gated_for or "").endswith(f"/{self._rollout}"):
            state.reference = None  # All replicas of one revision must serve one model.
        is_clean = await self._rotate(every_probe=admits)
        if admits and is_clean:
            is_clean = await self._admit(wanted)
        return 0 if is_clean and is_gate_due() else None

    async def _admit(self, wanted: str) -> bool:
        """Run the gate, and then check the model's identity. Return False if that probe failed."""
        state, admission = self.state, self.admission
        if admission.passed_for != wanted:
            await admission.run(self.tier, wanted, self._rollout)
            # The gate has its own connection, and the serve may have restarted meanwhile.
            await self.connection.reach(self.tier, is_down=False)
        if admission.passed_for == wanted:
            if not (state.reference or await self._check_identity(in_full=True)):
                return False
            state.is_admitted, state.gated_for = True, wanted
            self.checked_at, self._checked_at = now(), monotonic()
            self._context.record("it passed the gate", self.tier.base_url)
        return True

    async def _rotate(self, *, every_probe: bool) -> bool:
        """Send each API its next probe and any that is failing. Return whether all passed."""
        faults, turn, is_clean = self.state.faults, next(self._turns), True
        is_identity_due = in_full = every_probe or DRIFT in map(check_of, faults)
        for api in self.tier.api:
            probes = probes_over(self._context.plan, api, self._prefix)
            answer, chosen = probes[0], probes[turn % len(probes)]
            is_identity_due |= chosen is answer and api == identity_api(self.tier)
            due = [step for step in probes if every_probe or step is chosen or self._is_open(step)]
            for step in due:
                is_clean &= await self._settle(step)
                if step.name in faults and answer not in due:
                    due.append(answer)  # This shows whether the fault spoils every reply.
                if answer.name in faults:
                    return False
        if is_identity_due and (is_clean or not every_probe):
            is_clean &= await self._check_identity(in_full=in_full)
        return is_clean

    async def _check_identity(self, *, in_full: bool) -> bool:
        if (api := identity_api(self.tier)) is None:
            return True
        context, state = self._context, self.state
        may_record = state.is_admitted or self.admission.passed_for is not None
        check = partial(
            context.references.check, replica=state, in_full=in_full, may_record=may_record
        )
        step = probe(context.plan, DRIFT, check, api)
        return await self._settle(step) or self._is_blind(step.name)

    def _is_blind(self, name: str) -> bool:
        """Return whether this probe only lacks logprobs, which must not keep a replica out."""
        fault = self.state.faults.get(name)
        return fault is not None and fault.causes[0].finding.code == "drift-unknown"

    def _is_open(self, step: PlannedCheck) -> bool:
        return step.name in self.state.faults or self._tallies[step.name].is_suspect

    async def _settle(self, step: PlannedCheck) -> bool:
        """Send a probe. After a failure, repeat it until that is confirmed or looks like chance."""
        to_pass, has_failed = 1, False
        for _ in range(_MOST_PROBES_AT_A_TIME):
            outcome = await self._try(step)
            if outcome == "passed":
                if (to_pass := to_pass - 1) <= 0 and not self._is_open(step):
                    return True
            elif outcome != "doubtful" or (not has_failed and await self._answer_fails(step)):
                return False
            else:
                to_pass, has_failed = FEWEST_CLEAN, True
        return to_pass <= 0 and step.name not in self.state.faults

    async def _answer_fails(self, failed: PlannedCheck) -> bool:
        """Return whether the plain probe fails too. It is the shortest, so it confirms soonest."""
        step = probes_over(self._context.plan, failed.api, self._prefix)[0]
        if step.name == failed.name:
            return False
        while (outcome := await self._try(step)) == "doubtful":
            pass
        return outcome == "confirmed"

    async def _try(self, step: PlannedCheck) -> Literal["passed", "busy", "doubtful", "confirmed"]:
        """Send a probe once, and count its outcome."""
        tally, faults = self._tallies[step.name], self.state.faults
        result, session, attempt = await self._send(step)
        if not (found := [f for f in result.findings if f.verdict != "pass"]):
            self._pass(step.name)
            return "passed"
        if busy := next((f for f in found if f.code in _BUSY), None):
            self._busy = busy
            return "busy"
        self.failed_probes, self.last_fault = self.failed_probes + 1, found[0].code
        if counted := tally.failed(min(map(healthy_rate, found))):
            self._confirm(step.name, result, counted, session, attempt)
            return "confirmed"
        if step.name in faults and found[0].code in faults[step.name].seen:
            tally.clean_in_a_row = 0
        return "doubtful"

    async def _send(self, step: PlannedCheck) -> tuple[Result, Session, Attempt]:
        over_api = self.connection.over(step.api)
        session = Session(self._context.plan.config, over_api, Recorder(), seed_of(self.tier))
        attempt = Attempt(session, step)
        with anyio.move_on_after(self.tier.deadline):
            await attempt.run()
        result = attempt.result(Problem("queue-timeout", out_of_time(self.tier.deadline).message))
        for reply in session.recorder.replies:
            read = (reply.prompt_tokens or 0) - (reply.cached_tokens or 0)
            self.uncached_tokens += max(read, 0) + (reply.output_tokens or 0)
            over_api.watchdog.speed.note_prefill(reply, reply.seconds)
        for found in result.findings:
            if found.code in (*_OUTAGES, "serve-died"):
                raise UnreachableError(Problem(found.code, found.message))
        self.probes, self._answered_in, self._lost_at = self.probes + 1, self._rollout, None
        self._pass(CONNECTION)
        cover_symptoms([result], in_force(self.tier))
        result.findings.sort(key=depth_of)
        return result, session, attempt

    def _pass(self, name: str) -> None:
        (tally := self._tallies[name]).passed()
        if name != CONNECTION:
            self.checked_at, self._checked_at, self._busy = now(), monotonic(), None
        fault = self.state.faults.get(name)
        if fault and tally.clean_in_a_row >= fault.clean_needed:
            del self.state.faults[name]
            tally.forget()

    def _lose(self, problem: Problem) -> float | None:
        """Count a failure to reach the serve. Return how soon to try again to confirm it."""
        if problem.code in _BUSY:
            self._busy = finding(*problem)
            return None
        self._lost_at = self._lost_at or monotonic()
        grace = _LISTED_AFTER_LEAVING * self._context.every if self.tier.replicas_from else 0
        is_down = problem.code in _OUTAGES and self.state.was_reached
        is_for_good = is_down and monotonic() - self._lost_at >= grace
        found = finding(*problem, effect="fails" if is_for_good else None)
        if is_down and self.connection.identity.boot_id is None:
            # Nothing else would show that it has restarted.
            self.state.gated_for = self.admission.passed_for = None
        self.probes += 1
        self.failed_probes, self.last_fault = self.failed_probes + 1, found.code
        # Without a timeout, the watchdog gives up only when a second request is not answered.
        is_hung = found.code == "timeout" and not self.tier.timeout
        if counted := self._tallies[CONNECTION].failed(0 if is_hung else healthy_rate(found)):
            name = probes_over(self._context.plan, self.tier.api[0], self._prefix)[0].name
            result = Result(name=name, status=found.verdict, detail=found.message, findings=[found])
            self._confirm(CONNECTION, result, counted)
            return None
        # A pod that is being removed stops answering before a lookup would show that it has left.
        self._context.next_lookup.wake()
        return _RECONNECT_S

    def _confirm(
        self,
        name: str,
        result: Result,
        counted: Count,
        session: Session | None = None,
        attempt: Attempt | None = None,
    ) -> None:
        context, deepest = self._context, result.findings[0]
        fault = self.state.faults.get(name)
        # Garbage may show under several codes by turns, and keeps the evidence that it has.
        shown = fault.causes[0].finding if fault else deepest
        is_other = shown.verdict != deepest.verdict or (
            name == CONNECTION and shown.code != deepest.code
        )
        if not fault or deepest.code not in fault.seen or is_other:
            samples = attempt.scorecard.samples() if attempt else []
            plan = replace(context.plan, tier=self.tier)
            run = context.archive.keep_probe(plan, result, session, samples)
            causes = context.archive.causes_of(run, self.tier)
            if deepest.code == SWAPPED:
                context.archive.keep_reference(run, context.references.current)
            seen = sorted({*(fault.seen if fault else ()), deepest.code})
            fault = self.state.faults[name] = Fault(causes=causes, run_id=run.run_id, seen=seen)
        for cause in fault.causes:
            cause.rate, seen_once = round(counted.failed / counted.total, 3), cause.finding.message
            how_often = f"in {counted.failed} of the last {counted.total} probes: "
            message = how_often * (counted.total > 1) + _HOW_OFTEN.sub("", seen_once)
            cause.finding = cause.finding.model_copy(update={"message": message})
        # A serve does not go down, or change its weights, from one request to the next.
        is_steady = counted.failed == counted.total and check_of(name) in (CONNECTION, DRIFT)
        fault.clean_needed = FEWEST_CLEAN if is_steady else counted.clean_needed
        # A revision is not at fault for a serve that has not answered since it was named.
        fault.rollout = self._rollout if self._answered_in == self._rollout else None
