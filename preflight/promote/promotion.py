"""The steps of a promotion, in order."""

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from ..config.text import read_text
from ..errors import UsageError
from ..evals.drift_prompts import DRIFT
from ..evals.reference import reference_of
from ..evidence.codes import Effect, advise, finding
from ..evidence.document import over
from ..evidence.promotion import Ledger, Receipt, Verification
from ..evidence.store import Store, UnreadableError, read
from ..gate.attempt import Attempt
from ..gate.check import Check
from ..gate.plan import Plan, Step
from ..gate.session import Session
from ..gpus.ledger import take_ledger
from ..prompts.plant import seed_of
from ..replicas.gate import gate_of
from ..replicas.members import Members, find_members
from ..replicas.merge import named
from ..routers import ROUTERS, read_routes
from ..routers.proof import ROUTE_CHECK, RouteProof, prove_route
from ..wire.reply import Reply
from ..wire.target import Target, UnreachableError, connect
from .admission import objections_to
from .canary import judge_canary
from .candidate import judge_candidate
from .change import Operator, RouterChange, StepFailedError
from .diff import masked_diff
from .evals import AnswerSteps, judge_comparison
from .journal import Change, digest
from .router import Way
from .tenants import Tenants
from .untiered import not_checked, untiered_routes
from .verify import verify

_log = logging.getLogger(__name__)
_POLL_S = 0.1


@dataclass(frozen=True)
class Terms:
    candidate: Path
    max_age: float
    allow_simulated: bool
    used_mib: Mapping[str, int] = field(default_factory=dict)


class Promotion(RouterChange):
    def __init__(
        self,
        plan: Plan,
        store: Store,
        operator: Operator,
        terms: Terms,
        *,
        dry_run: bool,
        yes: bool,
    ) -> None:
        super().__init__(plan.config, plan.tier, store, operator, Receipt, dry_run=dry_run, yes=yes)
        if plan.tier.route is None:
            raise UsageError(f"{plan.config.path}: tiers.{plan.tier.name} needs a route to promote")
        self._route = plan.tier.route
        # The route can't be right before the promotion; it is proven after.
        # Nor has drift anything to be held against before the first promotion.
        later = [ROUTE_CHECK] if reference_of(store, plan.tier.name) else [ROUTE_CHECK, DRIFT]
        steps = [step for step in plan.steps if step.check.name not in later]
        self._answers = AnswerSteps(plan.config, plan.tier, store, operator, self._step)
        self._plan = replace(plan, steps=steps)
        self._terms = terms
        self._tenants = Tenants(plan.config)
        read_text(terms.candidate)  # Refuses a file that is missing, or is no text.
        # What is installed is what was checked and shown.
        self._new = self._read(terms.candidate)
        if terms.candidate.samefile(self._journal.live):
            raise UsageError("`candidate` is the live config itself; edit a copy of it")
        self.receipt.candidate, self.receipt.new_digest = str(terms.candidate), self._new.digest

    async def _work(self) -> None:
        await self._recover()
        self._step("rules", objections_to(self._tier, self._config))
        async with anyio.create_task_group() as group:
            target = await self._connect()
            self._read_candidate(target)
            self._check_canary(target)
            self._check_comparison(target)
            await self._check_ledger()
            self._step(
                "tenants", await self._tenants.record(), ", ".join(self._tenants.names) or "none"
            )
            group.start_soon(self._tenants.watch)
            # The replicas that matter are those that the candidate will send traffic to.
            routes = read_routes(self._new.tables)
            members = await find_members(self._config, self._tier, routes=routes)
            await self._get_evidence(members)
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
            self._note("serve", findings)
            raise StepFailedError from None

    def _read_candidate(self, target: Target) -> None:
        old, new = self._old, self._new
        before = self._journal.last_included(old.included)
        self.receipt.diff = masked_diff(self._journal.live, old, new, before)
        findings = list(judge_candidate(new, old, target))
        if shared := ", ".join(str(path) for path in new.included if path in old.included):
            findings.append(finding("include-not-restored", f"both configs include {shared}"))
        self._step("candidate", findings, f"{self._route!r} points at {target.model} on this serve")

    def _check_canary(self, target: Target) -> None:
        if self._tier.require_canary:
            allowed = self._terms.allow_simulated
            result, findings = judge_canary(target, self._store, allow_simulated=allowed)
            self.receipt.canary_run_id = result.run_id if result else None
            self._step("canary", findings, f"passed in the run {self.receipt.canary_run_id}")

    def _check_comparison(self, target: Target) -> None:
        if self._tier.require_eval:
            allowed = self._terms.allow_simulated
            result, findings = judge_comparison(target, self._store, allow_simulated=allowed)
            self.receipt.compare_run_id = result.run_id if result else None
            self._step("eval", findings, f"passed in the run {self.receipt.compare_run_id}")

    async def _check_ledger(self) -> None:
        if not self._tier.gpu:
            self._step("ledger", detail="the tier declares no GPU")
            return
        ledger = Ledger(tier=self._tier.name)
        await take_ledger(ledger, self._config, self._terms.used_mib, admitting=self._tier)
        self.receipt.gpus = ledger.gpus
        free = (f"{each.name}: {each.ledger_free_mib:,} MiB free" for each in ledger.gpus)
        self._step("ledger", ledger.findings, ", ".join(free))

    async def _verify(self, members: Members) -> Verification:
        result, terms = Verification(tier=self._tier.name), self._terms
        await verify(
            result, self._plan, self._store, terms.max_age, terms.allow_simulated, None, members
        )
        return result

    async def _get_evidence(self, members: Members) -> None:
        verified = await self._verify(members)
        if not verified.passed:
            _log.debug("%s: no stored run vouches for the serve, so it is gated", self._tier.name)
            gate = gate_of(self._plan, members, self._store)
            with self._operator.progress(gate.describe):
                run = await gate.run(tell=self._operator.tell)
            self._operator.gate_ended(run)
            self.receipt.evidence_run_id = run.run_id
            if not run.passed:
                effect: Effect = "fails" if run.verdict == "fail" else "inconclusive"
                causes = (
                    each.finding.code + (f" on {named(each.replicas)}" if each.replicas else "")
                    for each in run.causes
                )
                seen = f"{', '.join(causes)}: see {self._store.path(run)}"
                self._step("evidence", [finding("gate-not-passed", seen, effect=effect)])
            verified = await self._verify(members)
        self.receipt.evidence_run_id = verified.evidence_run_id
        passed = f"{', '.join(self._plan.names)} passed in the run {verified.evidence_run_id}"
        if not members.is_one_serve:
            passed += (
                f", on {len(members.asked)} of {len(members.urls + members.left_out)} replicas"
            )
        self._step("evidence", [*verified.findings, *await self._tenants.review()], passed)

    async def _make_sure_of_proof(self, target: Target) -> None:
        router = self._router.settings
        names_backends = any([await each.names_backends(self._router.client) for each in ROUTERS])
        names_backends |= "proof_header" in router.model_fields_set
        for way in [] if names_backends else self._ways:
            names_backends |= router.proof_header in (await self._router.probe(way)).headers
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
        """Everything from here on is undone unless all of it passes."""
        old, new = self._old, self._new
        untiered = untiered_routes(read_routes(old.tables), read_routes(new.tables), self._ways)
        survey = await self._router.survey([*self._ways, *untiered.to_ask])
        edited = any(path.read_bytes() != data for path, data in new.included.items())
        if edited or self._live_digest() != old.digest:
            self._step("install", [self._edited_meanwhile()])
        change = Change(
            tier=self._tier.name,
            old=digest(old.data),
            new=digest(new.data),
            old_included=old.included_digests,
            new_included=new.included_digests,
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
            await self._check_others(survey, untiered.unasked)
            self._step("tenants", await self._tenants.review(), "undisturbed")
            self._journal.commit()
        except BaseException:
            await self._restore(change, survey)
            raise
        self.receipt.outcome = "promoted"

    async def _prove_route(self, target: Target) -> None:
        await self._let_router_settle(target)
        session = Session(self._config, target, self._recorder, seed_of(self._tier))
        for api in self._tier.api:
            step = Step(
                Check(ROUTE_CHECK, prove_route),
                None,
                True,
                api=api,
                is_one_of_several=len(self._tier.api) > 1,
            )
            await (attempt := Attempt(session.over(api), step)).run()
            result = attempt.result()
            self._step(step.name, result.findings, result.detail)

    async def _let_router_settle(self, target: Target) -> None:
        """A router may answer its health URL before it has read the new config."""
        proof = RouteProof(target, self._router.settings)
        give_up = anyio.current_time() + self._router.settings.settle
        while anyio.current_time() < give_up:
            await proof.get_ready()
            reply = await self._router.probe(Way(self._route, target.api))
            if reply.ok and (await proof.attribute(reply)).to == "this serve":
                return
            await anyio.sleep(_POLL_S)

    async def _check_others(self, survey: dict[Way, Reply], unasked: dict[str, str]) -> None:
        """The step passes for the routes that it names. Any other is told as not checked."""
        others = {way: reply for way, reply in survey.items() if way.route != self._route}
        broken = await self._router.broken_since(others)
        findings = [
            finding("other-route-broken", f"{way.route!r}: {why}{over(way.api)}").model_copy(
                update={"api": way.api}
            )
            for way, why in broken.items()
        ]
        if working := [str(way) for way, reply in others.items() if reply.ok]:
            self._step("other routes", findings, ", ".join(working))
        silent = {
            str(way): f"before the change too, it gave {reply}"
            for way, reply in others.items()
            if not reply.ok
        }
        if (unchecked := silent | unasked) or not working:
            detail = f"not checked: {named(list(unchecked))}" if unchecked else "there are none"
            name = "more routes" if working else "other routes"
            self._note(name, not_checked(unchecked), detail, skipped=True)
