"""Gate each of a tier's replicas directly. The worst verdict becomes the tier's."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from time import perf_counter

import anyio

from ..config.tier import Tier
from ..errors import UsageError
from ..evals.check import with_vector_drift
from ..evidence.codes import depth_of, finding
from ..evidence.document import Finding, Verdict, verdict_of, worst
from ..evidence.lifecycle import lifecycle
from ..evidence.run import REPLICAS, Cause, Replica, Result, Run, check_of
from ..evidence.store import Store
from ..gate.check import Check
from ..gate.diagnosis import diagnose
from ..gate.plan import Plan
from ..gate.recorder import Recorder
from ..gate.runner import Gate, new_run
from ..gate.waivers import review
from ..routers.proof import ROUTE_CHECK, ask_as_routed
from ..send.tasks import gather, in_background
from .differences import differences, findings_of
from .drift import ReplicaDrift
from .members import Members, find_members
from .merge import merged_causes, merged_results
from .scheduler import GpuScheduler

_TICK_S = 0.05
_SAVE_EVERY_S = 2


async def open_gate(plan: Plan, store: Store, *, wait: float = 0) -> "Gate | ReplicaGate":
    plan = with_vector_drift(plan, store)
    return gate_of(plan, await find_members(plan.config, plan.tier, wait=wait), store)


def gate_of(plan: Plan, members: Members, store: Store) -> "Gate | ReplicaGate":
    if not members.is_one_serve:
        return ReplicaGate(plan, members, store)
    # The note is marked as skipped, so that it can't make a run pass by itself.
    unchecked = _about_the_set(members.findings, "").model_copy(update={"status": "skipped"})
    return Gate(plan, store, notes=[unchecked] if members.findings else [])


class ReplicaGate:
    """After `run()`, however it ended, `evidence` is complete and on disk."""

    def __init__(self, plan: Plan, members: Members, store: Store) -> None:
        self.evidence = new_run(plan)
        self.evidence.replicas_left_out = members.left_out
        if members.left_out:
            self.evidence.tier_settings["only_replicas"] = list(members.urls)
        self._plan = plan
        self._members = members
        self._store = store
        self._tell: Callable[[str], None] = lambda _: None
        self._request_ids = count(1)
        self._began = perf_counter()
        self._our_lag_s = 0.0
        # A gate is released as soon as it ends, to free the prompts and replies that it holds.
        self._running: dict[str, Gate] = {}
        self._runs: dict[str, Run] = {}
        self._route: Run | None = None
        self._scheduler = GpuScheduler(plan.tier, len(members.asked))
        self._drift = ReplicaDrift(plan.tier, self._scheduler)
        self._ran_to_end = False

    async def run(self, *, wait: float = 0, tell: Callable[[str], None] | None = None) -> Run:
        """Gate the replicas, and call `tell` with a line as each one ends."""
        self._tell = tell or self._tell
        with lifecycle(self.evidence, self._store, self._conclude):
            async with in_background(self._keep_watch):
                await gather(self._gate_replica(tier, wait) for tier in self._members.asked)
            await self._prove_route()
            await self._drift.measure(self._members.asked, [*self._runs.values()])
            self._ran_to_end = True
        return self.evidence

    def describe(self) -> str:
        """Return what the run is doing now."""
        running, asked = list(self._running.items()), len(self._members.asked)
        oldest = "".join(f"; {url}: {gate.describe()}" for url, gate in running[:1])
        return self._drift.describe() or f"{len(self._runs)} of {asked} replicas done{oldest}"

    async def _gate_replica(self, replica: Tier, wait: float) -> None:
        url = replica.base_url
        # The router picks whom it likes, so a replica gets the route's questions directly.
        direct = Check(ROUTE_CHECK, ask_as_routed)
        steps = [
            replace(step, check=direct) if step.check.name == ROUTE_CHECK else step
            for step in self._plan.steps
        ]
        async with self._scheduler.slot(url):
            gate = self._gate(replace(self._plan, tier=replica, steps=steps), url)
            self._running[url] = gate
            try:
                run = await gate.run(wait=wait)
            except UsageError as error:
                raise UsageError(f"{url}: {error}") from None
            finally:
                self._runs[url] = self._running.pop(url).evidence
        self.evidence.replicas.append(Replica.of(run))
        codes = "".join(f", {cause.finding.code}" for cause in run.causes)
        self._tell(f"{url}: {run.verdict} after {self.evidence.replicas[-1].seconds:.1f} s{codes}")

    def _gate(self, plan: Plan, replica: str | None) -> Gate:
        recorder = Recorder(replica, self._request_ids, self._began)
        recorder.folder = self._store.folder(self.evidence)
        gate = Gate(plan, self._store, recorder=recorder)
        # Replicas may share a cache, or leak into each other, so each has values of its own.
        mixed = hashlib.sha256(f"{self.evidence.seed}:{replica}".encode()).digest()
        gate.evidence.seed = int.from_bytes(mixed[:4])
        return gate

    async def _keep_watch(self) -> None:
        """Measure this process's lag, and save finished replicas in case another one hangs."""
        saved, saved_at = 0, anyio.current_time()
        while True:
            due = anyio.current_time() + _TICK_S
            await anyio.sleep(_TICK_S)
            self._our_lag_s = max(self._our_lag_s, anyio.current_time() - due)
            if len(self.evidence.replicas) > saved and due > saved_at + _SAVE_EVERY_S:
                saved, saved_at = len(self.evidence.replicas), due
                self._store.save(self.evidence)

    async def _prove_route(self) -> None:
        """Check the route only if all replicas pass, so the router is not blamed for one."""
        steps = [step for step in self._plan.steps if step.check.name == ROUTE_CHECK]
        if steps and worst(run.verdict for run in self._runs.values()) == "pass":
            tier = self._members.with_siblings(self._members.asked[0])
            gate = self._gate(replace(self._plan, tier=tier, steps=steps), None)
            self._route = gate.evidence
            await gate.run()

    def _conclude(self) -> Verdict:
        evidence, tier = self.evidence, self._plan.tier
        runs = [
            self._runs[asked.base_url] if asked.base_url in self._runs else self._unstarted(asked)
            for asked in self._members.asked
        ]
        evidence.replicas = [Replica.of(run) for run in runs]
        evidence.results, evidence.causes = merged_results(runs), merged_causes(runs)
        evidence.simulated = any(run.simulated for run in runs)
        for first in runs[:1]:
            evidence.model, evidence.serve = first.model, first.serve
            evidence.supports = first.supports
        self._add_route()

        evidence.differences = [*differences(runs, self._our_lag_s), *self._drift.differences()]
        found = [
            *self._members.findings,
            *findings_of(
                evidence.differences, tier.replicas_must_match, self._drift.failing_code()
            ),
            *self._drift.findings(),
        ]
        # A killed run has not compared them, whatever each has shown by itself.
        if not self._ran_to_end and not evidence.causes:
            found.append(finding("interrupted", "the run was interrupted"))
        evidence.results.append(_about_the_set(found, f"{len(runs)} asked, and none stands out"))
        by_serve = {run.base_url: run.results for run in runs}
        if not evidence.replicas_left_out:
            evidence.results += review(tier, by_serve, ran_every_check=self._plan.has_every_check)
        evidence.causes += (
            Cause(finding=f, checks=[REPLICAS]) for f in found if f.verdict != "pass"
        )

        for run in runs if self._route is None else [*runs, self._route]:
            for sample in run.samples:
                sample.replica = None if run is self._route else run.base_url
            evidence.samples += run.samples
            evidence.observations += run.observations
        evidence.observations.sort(key=lambda seen: seen.curl is None)
        return evidence.verdict_from_results()

    def _add_route(self) -> None:
        """Add the results that came through the router, which belong to no single replica."""
        evidence, route = self.evidence, self._route
        proven = {} if route is None else {result.name: result for result in route.results}
        for index, direct in enumerate(evidence.results):
            if routed := proven.pop(direct.name, None):
                findings = [*routed.findings, *direct.findings]
                evidence.results[index] = routed.model_copy(update={"findings": findings})
            elif check_of(direct.name) == ROUTE_CHECK and direct.passed:
                direct.status = "skipped"
                direct.detail = "the router was not asked, since a replica does not pass"
        evidence.results += proven.values()
        evidence.causes += [] if route is None else route.causes

    def _unstarted(self, replica: Tier) -> Run:
        run = new_run(replace(self._plan, tier=replica))
        stopped = finding("interrupted", "the run was interrupted before its turn")
        run.results = [
            Result(name=name, status="inconclusive", detail=stopped.message, findings=[stopped])
            for name in run.checks
        ]
        run.causes = diagnose(run.results)
        return run


def _about_the_set(findings: list[Finding], summary: str) -> Result:
    findings = sorted(findings, key=depth_of)
    detail = findings[0].message if findings else summary
    return Result(name=REPLICAS, status=verdict_of(findings), detail=detail, findings=findings)
