"""Run the tier's gate on a replica, until it has passed or its failure is confirmed."""

from dataclasses import replace
from time import monotonic

from ..config.tier import Tier
from ..evidence.document import Finding
from ..evidence.run import Run
from ..gate.check import Check
from ..gate.runner import Gate
from ..routers.proof import ROUTE_CHECK, ask_as_routed
from .context import TierContext
from .state import Fault, ReplicaState
from .tally import SLIP_RATE, healthy_rate, is_beyond_chance

GATE = "gate"
# A gate counts as failed after this many runs. What a model can't cause counts double.
_STRIKES = 3
_PASSES_TO_RECOVER = 2
_LONGEST_WAIT_S = 3600


class Admission:
    def __init__(self, context: TierContext, state: ReplicaState) -> None:
        self.gate: Gate | None = None
        # This is a digest of the demands and the rollout that the gate last passed for.
        self.passed_for: str | None = None
        self._context, self._state = context, state
        self._tried_for: str | None = None
        self._strikes = self._passes_needed = 0
        self._retry_at = 0.0
        self._backoff = context.every

    def may_start(self, wanted: str) -> bool:
        """Return False while other gates take every slot, so that it is probed meanwhile."""
        is_due = wanted != self._tried_for or monotonic() >= self._retry_at
        return is_due and self._context.gates.value > 0

    def restarted(self) -> None:
        """Start afresh, unless the gate crashed the serve: it must not do so over and over."""
        self.passed_for, self._strikes, self._passes_needed = None, 0, 0
        fault = self._state.faults.get(GATE)
        if not (fault and any(cause.finding.code == "serve-died" for cause in fault.causes)):
            self._state.faults.pop(GATE, None)
            self._tried_for = None

    async def run(self, replica: Tier, wanted: str, rollout: int) -> None:
        context, faults = self._context, self._state.faults
        if wanted != self._tried_for:
            self._tried_for, self._strikes, self._passes_needed = wanted, 0, 0
            self._backoff = context.every
        run = await self._run_gate(replica)
        # Work that could hurt users is left out, and only a rollout has to wait for it.
        excused = () if context.state.revision else ("left-out",)
        causes = context.archive.causes_of(run, replica)
        causes = [cause for cause in causes if cause.finding.code not in excused]
        if run.passed or (run.causes and not causes):
            self._passes_needed = max(self._passes_needed - 1, 0)
            if not self._passes_needed:
                self.passed_for, self._strikes, self._backoff = wanted, 0, context.every
                faults.pop(GATE, None)
            return
        failures = [found for found in run.findings() if found.verdict == "fail"]
        is_error = any(healthy_rate(found) < SLIP_RATE for found in failures)
        self._strikes += 2 if is_error or self._passes_needed else 1
        if is_error:
            self._passes_needed = _PASSES_TO_RECOVER
        is_late = any(cause.finding.code == "out-of-time" for cause in causes)
        if not (self._strikes >= _STRIKES or is_late or any(_is_proven(run, f) for f in failures)):
            codes = ", ".join(cause.finding.code for cause in causes)
            context.record(
                f"the gate found {codes}, and is run again to confirm it", replica.base_url
            )
            return
        faults[GATE] = Fault(causes=causes, run_id=run.run_id, rollout=rollout)
        self._passes_needed = _PASSES_TO_RECOVER if failures else 0
        self._backoff = min(2 * self._backoff, _LONGEST_WAIT_S)
        self._retry_at = monotonic() + self._backoff

    async def _run_gate(self, replica: Tier) -> Run:
        context = self._context
        # The router may not send to this replica yet, so it gets the route's questions directly.
        direct = Check(ROUTE_CHECK, ask_as_routed)
        steps = [
            replace(step, check=direct) if step.check.name == ROUTE_CHECK else step
            for step in context.plan.steps
        ]
        # Like a night, this gate sends a serve that has users two requests at a time.
        plan = replace(context.plan, tier=replica, steps=steps, is_a_night=True)
        async with context.gpus.slot(replica.base_url), context.gates:
            self.gate = Gate(plan, context.archive.store)
            try:
                return await self.gate.run()
            finally:
                self.gate = None


def _is_proven(run: Run, found: Finding) -> bool:
    """Return whether so many of its check's replies show the finding that it needs no repeat."""
    [check] = [result.name for result in run.results if any(f is found for f in result.findings)]
    total = sum(seen.check == check and not seen.alone for seen in run.observations)
    failed = max(len({*found.requests} - {*found.controls}), 1)
    return is_beyond_chance(failed, max(total, failed), healthy_rate(found))
