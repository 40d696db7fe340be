"""The steps of a promotion, in order."""

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from ..config.text import read_text
from ..config.tier import Tier
from ..config.urls import same_serve
from ..errors import UsageError
from ..evals.drift_prompts import DRIFT
from ..evals.reference import reference_of
from ..evidence.codes import Effect, advise, finding
from ..evidence.document import Finding
from ..evidence.evals import Comparison
from ..evidence.latency import Canary
from ..evidence.promotion import Ledger, Receipt, Verification
from ..evidence.run import Run
from ..evidence.store import D, Store, UnreadableError, read
from ..gate.attempt import Attempt
from ..gate.check import Check
from ..gate.plan import Plan, PlannedCheck
from ..gate.runner import Gate
from ..gate.session import Session
from ..gpus.ledger import take_ledger
from ..prompts.plant import seed_of
from ..replicas.gate import ReplicaGate, gate_of
from ..replicas.members import Members, find_members
from ..replicas.merge import named
from ..routers import ROUTERS
from ..routers.base import Backend, Routes
from ..routers.files import LARGEST_FILE
from ..routers.proof import ROUTE_CHECK, RouteProof, prove_route, siblings_in
from ..routers.running import listed_routes
from ..send.connect import connect
from ..send.target import Target
from ..wire.unreachable import UnreachableError
from .added import AddedServes, direct_plan
from .admission import objections_to
from .canary import judge_canary
from .candidate import judge_candidate
from .change import Invocation, RouterChange, StepFailedError
from .diff import masked_diff
from .edits import NO_ROUTES, Edits, describe
from .evals import AnswerSteps, judge_comparison
from .journal import JournalEntry, digest
from .keys import refused_keys
from .others import OtherRoutes, not_checked
from .router import RouteApi
from .tenants import Tenants
from .verify import EvidenceTerms, verify

_log = logging.getLogger(__name__)
_POLL_S = 0.1
_SHORT_SESSION = 2048


@dataclass(frozen=True)
class PromotionTerms(EvidenceTerms):
    candidate: Path
    used_mib: Mapping[str, int]
    remove_routes: tuple[str, ...]


class Promotion(RouterChange):
    def __init__(self, asked: Invocation, plan: Plan, terms: PromotionTerms) -> None:
        super().__init__(asked, Receipt)
        if plan.tier.route is None:
            raise UsageError(f"{plan.config.path}: tiers.{plan.tier.name} needs a route to promote")
        self._route = plan.tier.route
        # The route can't be right before the promotion; it is proven after.
        # Nor has drift anything to be held against before the first promotion.
        later = [ROUTE_CHECK] if reference_of(asked.store, plan.tier.name) else [ROUTE_CHECK, DRIFT]
        steps = [step for step in plan.steps if step.check.name not in later]
        self._answers = AnswerSteps(asked, self._step)
        self._plan = replace(plan, steps=steps)
        self._terms = terms
        self._tenants = Tenants(plan.config)
        read_text(terms.candidate, LARGEST_FILE)  # This refuses a missing, huge or binary file.
        # What is installed is what was checked and shown.
        self._new = self._read(terms.candidate)
        # The live config, with its included files as the last promotion saw them.
        self._before = self._old
        self._edits = Edits(NO_ROUTES, NO_ROUTES)
        self._has_unrecorded_includes = False
        self._gated: list[Backend] = []
        if terms.candidate.samefile(self._journal.live):
            raise UsageError("`candidate` is the live config itself; edit a copy of it")
        self.receipt.candidate, self.receipt.new_digest = str(terms.candidate), self._new.digest

    async def _work(self) -> None:
        await self._recover()
        self._step("rules", objections_to(self._tier, self._config))
        async with anyio.create_task_group() as group:
            target = await self._connect()
            self._read_candidate(target)
            if refused := await refused_keys(self._edits, self._tier):
                self._step("keys", refused)
            self._check_stored_results(target)
            await self._check_ledger()
            self._step(
                "tenants", await self._tenants.record(), ", ".join(self._tenants.names) or "none"
            )
            group.start_soon(self._tenants.watch)
            members = await self._find_members()
            await self._get_evidence(members)
            await self._gate_added(self._edits)
            target.tier = members.with_siblings(target.tier)
            await self._make_sure_of_proof(target)
            await self._answers.run(target, members.asked, self.receipt)
            if not self._dry_run:
                await self._confirm(f"Promote {self._tier.name}?", self.receipt.diff)
                await self._switch(target)
            group.cancel_scope.cancel()

    async def _recover(self) -> None:
        change = self._journal.state.pending
        if change is None:
            self._notice_unfinished_receipt()
            return
        left = f"{change.tier}'s promotion or rollback did not finish"
        if self._dry_run:
            self._step("recover", [finding("promotion-interrupted", left, effect="fails")])
        findings = [finding("promotion-interrupted", left)]
        if digest(self._old.data) not in (change.old, change.new):
            findings.append(self._edited_meanwhile())
        self._step("recover", findings)
        await self._confirm(f"{left}. Put the config from before it back first?", None)
        if not await self._restore(change, {}):
            raise StepFailedError
        self.receipt.outcome = "unfinished"
        self._read_live()

    def _notice_unfinished_receipt(self) -> None:
        paths = self._store.newest_first(Receipt, self._tier.name)
        last = next((path for path in paths if path.parent.name != self.receipt.run_id), None)
        with contextlib.suppress(UnreadableError):
            if last and read(Receipt, last).finished_at is None:
                seen = f"{last} is unfinished; the live config needs no repair"
                self._step("recover", [finding("promotion-interrupted", seen)])

    async def _connect(self) -> Target:
        try:
            return await connect(self._tier)
        except UnreachableError as error:
            advise(findings := [finding(*error.problem)], self._tier.given)
            self._refuse("serve", *findings)

    def _read_candidate(self, target: Target) -> None:
        old, new = self._old, self._new
        before = self._journal.last_included(old.included)
        self.receipt.diff = masked_diff(self._journal.live, old, new, before)
        self._before = self._read(self._journal.live, before) if before else old
        self._has_unrecorded_includes = bool(old.included.keys() - before.keys())
        if new.routes:
            self._edits = Edits(self._before.routes or NO_ROUTES, new.routes)
        findings = list(judge_candidate(new, self._before, target, self._terms.remove_routes))
        findings += self._waivable(self._other_routes().untriable)
        if shared := ", ".join(str(path) for path in new.included if path in old.included):
            findings.append(finding("include-not-restored", f"both configs include {shared}"))
        self._step("candidate", findings, f"{self._route!r} points at {target.model} on this serve")

    def _other_routes(self) -> OtherRoutes:
        removable = self._terms.remove_routes
        return OtherRoutes(self._router, self._tier, self._route_apis, self._edits, removable)

    def _waivable(self, findings: list[Finding]) -> list[Finding]:
        """Let waive_proof cover what could not be tried, but nothing that was tried and failed."""
        for found in findings:
            if found.code in ("row-not-tried", "serve-not-gated"):
                found.waived = self._router.settings.waive_proof
        return findings

    async def _find_members(self) -> Members:
        """Return the tier's replicas, with every serve that the candidate adds to its route."""
        edits = self._edits
        if self._has_unrecorded_includes:
            # Any of the route's rows may have been added to such a file since the last reload.
            edits = Edits(NO_ROUTES, edits.new)
        added = AddedServes(self._config, self._tier, edits).replicas(edits.serves_of(self._route))
        self._gated += added
        return await find_members(self._config, self._tier, routes=self._new.routes, added=added)

    def _check_stored_results(self, target: Target) -> None:
        """Judge the newest canary and the newest comparison, if the tier requires them."""
        allow_simulated = self._terms.allow_simulated
        if self._tier.require_canary:
            path, canary = self._newest(Canary, "canary", "canary")
            self.receipt.canary_run_id = canary.run_id
            findings = judge_canary(canary, path, target, allow_simulated)
            self._step("canary", findings, f"passed in the run {canary.run_id}")
        if self._tier.require_eval:
            path, comparison = self._newest(Comparison, "eval", "comparison")
            self.receipt.compare_run_id = comparison.run_id
            findings = judge_comparison(comparison, path, target, self._store, allow_simulated)
            self._step("eval", findings, f"passed in the run {comparison.run_id}")

    def _newest(self, kind: type[D], step: str, noun: str) -> tuple[Path, D]:
        if (path := next(self._store.newest_first(kind, self._tier.name), None)) is None:
            seen = f"{self._store.root / self._tier.name} holds no {noun}"
            self._refuse(step, finding(f"{step}-missing", seen))
        try:
            return path, read(kind, path)
        except UnreadableError as error:
            self._refuse(step, finding(f"{step}-missing", str(error)))

    async def _check_ledger(self) -> None:
        if not self._tier.gpu:
            self._step("ledger", detail="the tier declares no GPU")
            return
        ledger = Ledger(tier=self._tier.name)
        await take_ledger(ledger, self._config, self._terms.used_mib, admitting=self._tier)
        self.receipt.gpus = ledger.gpus
        free = (f"{gpu.name}: {gpu.ledger_free_mib:,} MiB free" for gpu in ledger.gpus)
        self._step("ledger", ledger.findings, ", ".join(free))

    async def _verify(self, members: Members, just_run: str | None = None) -> Verification:
        result = Verification(tier=self._tier.name)
        await verify(result, self._plan, self._store, self._terms, None, members, just_run)
        return result

    async def _get_evidence(self, members: Members) -> None:
        verified = await self._verify(members)
        if not verified.passed:
            _log.debug("%s: no stored run vouches for the serve, so it is gated", self._tier.name)
            run = await self._run_gate(gate_of(self._plan, members, self._store))
            self.receipt.evidence_run_id = run.run_id
            if not run.passed:
                self._step("evidence", [_not_passed(run, self._store)])
            verified = await self._verify(members, run.run_id)
        self.receipt.evidence_run_id = verified.evidence_run_id
        passed = f"{', '.join(self._plan.names)} passed in the run {verified.evidence_run_id}"
        if not members.is_one_serve:
            passed += (
                f", on {len(members.asked)} of {len(members.urls + members.left_out)} replicas"
            )
        self._step("evidence", [*verified.findings, *await self._tenants.review()], passed)

    async def _run_gate(self, gate: Gate | ReplicaGate) -> Run:
        with self._observer.progress(gate.describe):
            run = await gate.run(tell=self._observer.tell)
        self._observer.gate_ended(run)
        return run

    async def _gate_added(self, edits: Edits) -> None:
        """Gate the new serves that the tier's own evidence does not cover."""
        serves, findings = await AddedServes(self._config, self._tier, edits).to_gate(self._gated)
        # These runs are kept apart, since they say nothing of the serves that have traffic now.
        own_run = self._store.root / self._tier.name / str(self.receipt.evidence_run_id)
        store = Store(own_run / "added")
        for row, tier in serves:
            objections = list(objections_to(tier, self._config))
            for found in objections or await self._gate_one(tier, store):
                found.message = f"{describe(row)}: {found.message}"
                findings.append(found)
        if serves or findings:
            passed = named([describe(row) for row, _ in serves])
            self._step("added serves", self._waivable(findings), passed)

    async def _gate_one(self, tier: Tier, store: Store) -> list[Finding]:
        run = await self._run_gate(Gate(direct_plan(self._config, tier), store))
        if not run.passed:
            found = _not_passed(run, store)
            found.fix += " To change its checks or its key, give that route a tier."
            return [found]
        if run.simulated and not self._terms.allow_simulated:
            return [finding("evidence-simulated", "the serve is the simulator")]
        return []

    async def _make_sure_of_proof(self, target: Target) -> None:
        router = self._router.settings
        names_backends = any([await kind.names_backends(self._router.client) for kind in ROUTERS])
        names_backends |= "proof_header" in router.model_fields_set
        for pair in [] if names_backends else self._route_apis:
            names_backends |= router.proof_header in (await self._router.probe(pair)).headers
        activity = await target.activity()
        counted = activity.output_tokens is not None or activity.prompt_tokens is not None
        if names_backends or (counted and not activity.requests):
            self._step(
                "proof", detail="by the router's header" if names_backends else "by counters"
            )
            return
        why = "is busy, so its counters prove nothing" if counted else "has no counters"
        missing = finding("proof-unavailable", f"the router names no backend, and the serve {why}")
        missing.waived = router.waive_proof
        self._step("proof", [missing])

    async def _switch(self, target: Target) -> None:
        """Install the candidate and test it. Restore the old config unless every step passes."""
        old, new = self._old, self._new
        others = self._other_routes()
        await others.record(ask_all=self._has_unrecorded_includes)
        survey = others.survey
        running = others.running_before
        early_serves = await self._early_serves(target, running)
        # Someone may have reloaded the router by hand since they edited an included file.
        is_loaded = running and old.routes and not Edits(running, old.routes).serves
        before = old if is_loaded and old.data != new.data else self._before
        edited = any(path.read_bytes() != data for path, data in new.included.items())
        if edited or self._live_digest() != old.digest:
            self._step("install", [self._edited_meanwhile()])
        change = JournalEntry(
            tier=self._tier.name,
            old=digest(old.data),
            new=digest(new.data),
            old_included=before.included_digests,
            new_included=new.included_digests,
            early_serves=early_serves,
            route_worked=any(
                reply.ok for pair, reply in survey.items() if pair.route == self._route
            ),
        )
        for version in (old, new):
            for data in (version.data, *version.included.values()):
                self._journal.keep(data)
        self._journal.begin(change)
        try:
            self._journal.install(change.new)
            kept = f"the old config is kept at {self._journal.kept(change.old)}"
            self._step(
                "install", detail=kept if change.old != change.new else "it was live already"
            )
            self._step("reload", await self._reload())
            await self._prove_route(target)
            await self._check_others(others)
            self._step("tenants", await self._tenants.review(), "undisturbed")
            self._journal.commit()
        except BaseException:
            await self._restore(change, survey)
            raise
        self.receipt.outcome = "promoted"

    async def _early_serves(self, target: Target, running: Routes | None) -> list[str]:
        """Return the serves in an include that we have no copy of, if they aren't loaded yet."""
        routes = self._old.routes if self._has_unrecorded_includes else None
        urls = [row.base_url for row in routes.of(self._route) if row.base_url] if routes else []
        if routes and running:
            loaded = running.of(routes.aliases.get(self._route, self._route))
            if all(row.base_url for row in loaded):
                return [url for url in urls if not any(row.is_at(url) for row in loaded)]
        is_named = routes and routes.share(self._route, self._tier.addresses[0])
        if is_named and await self._who_answers(target) == "elsewhere":
            return self._tier.addresses
        return []

    async def _who_answers(self, target: Target) -> str | None:
        proof = RouteProof(target, self._router.settings)
        await proof.get_ready()
        reply = await self._router.probe(RouteApi(self._route, target.api))
        return (await proof.attribute(reply)).to if reply.ok else None

    async def _prove_route(self, target: Target) -> None:
        await self._let_router_settle(target)
        # Only now does a router with no readable config show its replicas. New ones are gated next.
        running = await listed_routes(self._router.client, self._route)
        urls = [row.base_url or "" for row in siblings_in(running, target.tier) if not row.hosted]
        known = target.tier.replicas
        new = [url for url in urls if not any(same_serve(url, other) for other in known)]
        # The gate has played the clients' long sessions, and short ones show what the router does.
        window = min(self._tier.needle_ctx, _SHORT_SESSION)
        changes = {"replicas": (*known, *new), "needle_ctx": window}
        target.tier = target.tier.model_copy(update=changes)
        session = Session(self._config, target, self._recorder, seed_of(self._tier))
        check, apis = Check(ROUTE_CHECK, prove_route), self._tier.api
        steps = [
            PlannedCheck(check, None, True, api=api, is_one_of_several=len(apis) > 1)
            for api in apis
        ]
        if self._tier.clients:
            steps += [step for step in self._plan.steps if step.check.name == "agent"]
        for step in steps:
            await (attempt := Attempt(session.over(step.api), step)).run()
            result = attempt.result()
            self._step(step.name, result.findings, result.detail)

    async def _let_router_settle(self, target: Target) -> None:
        """Wait for the new config, since a router may report health before it has read it."""
        routes, own = self._new.routes, self._tier.addresses[0]
        is_new = any(row.is_at(own) for row in self._edits.serves_of(self._route))
        if not (routes and is_new and len(routes.of(self._route)) == 1):
            # One reply can't show which of the two configs is in use.
            await self._router.settle()
            return
        give_up = anyio.current_time() + self._router.settings.settle
        while anyio.current_time() < give_up and await self._who_answers(target) != "this serve":
            await anyio.sleep(_POLL_S)

    async def _check_others(self, others: OtherRoutes) -> None:
        """Check the other routes. Those that no step covers are reported as not checked."""
        broken, working = await others.broken(), others.working
        if broken or working:
            self._step("other routes", broken, ", ".join(working))
        running = await listed_routes(self._router.client, self._route)
        if in_use := await others.still_in_use(running):
            self._step("retired rows", in_use)
        if others.edited:
            findings = self._waivable(await others.try_edits(running))
            self._step("edited rows", findings, named(others.edited))
        if running and others.running_before:
            # The router may have loaded serves that the candidate did not show.
            self._gated += self._edits.serves
            self._gated += [row for row in running.backends if not row.base_url]
            await self._gate_added(Edits(others.running_before, running))
        if (unchecked := others.unchecked) or not working:
            detail = f"not checked: {named(list(unchecked))}" if unchecked else "there are none"
            name = "more routes" if working else "other routes"
            self._note(name, not_checked(unchecked), detail, skipped=True)


def _not_passed(run: Run, store: Store) -> Finding:
    effect: Effect = "fails" if run.verdict == "fail" else "inconclusive"
    causes = (
        cause.finding.code + (f" on {named(cause.replicas)}" if cause.replicas else "")
        for cause in run.causes
    )
    return finding("gate-not-passed", f"{', '.join(causes)}: see {store.path(run)}", effect=effect)
