"""Watch one tier: look its replicas up, combine their verdicts, and announce what changes."""

from collections.abc import Iterable
from time import monotonic

import anyio
from anyio.abc import TaskGroup

from ..config.secrets import digest
from ..config.units import spoken_duration
from ..config.urls import address_of
from ..errors import UsageError
from ..evals.identity import identity_api
from ..evidence.codes import Effect, depth_of, finding
from ..evidence.document import Finding, Verdict, now, verdict_of
from ..evidence.watch import Watch, WatchCause, WatchedReplica
from ..gate.plan import Plan, demands_of
from ..notify.message import message
from ..notify.webhook import Webhook
from ..replicas.members import Members, find_members
from .context import TierContext
from .news import STEADY_FOR, take_for_history, take_for_message
from .replica import CONNECTION, ReplicaWatcher, cause_of
from .state import ReplicaState, Standing

# A replica is dropped after this many lookups have not listed it.
_LOOKUPS_TO_LEAVE = 3
# After a message, further news is gathered for two intervals, and for at most this long.
_LONGEST_GATHERING_S = 60
_REVIEW_EVERY_S = 2
_STAGGER_S = 0.25
_MOST_UNSENT = 100
# A lookup by a command may take a minute.
_LONGEST_LOOKUP_S = 120

ByReplica = dict[str, list[WatchCause]]
# This is a replica's URL, or "" for the lookup, with its standing and its causes.
Subject = tuple[str, Standing, list[WatchCause]]


class TierWatcher:
    def __init__(self, context: TierContext, webhook: Webhook | None) -> None:
        self.context, self.state = context, context.state
        self.scope = anyio.CancelScope()
        self.replicas: dict[object, ReplicaWatcher] = {}
        self._webhook = webhook
        self._found: list[Finding] = [finding("watch-stale", "the watcher has just started")]
        self._looked_up_at = self._next_message_at = monotonic()
        self.use(context.plan)

    def use(self, plan: Plan) -> None:
        """Follow this plan from the next lookup on, which is due at once."""
        self._plan, self._is_new_plan = plan, True
        self._demands = digest([demands_of(plan.tier), plan.names, plan.tier.model])
        self.context.next_lookup.wake()

    async def run(self) -> None:
        context = self.context
        try:
            with self.scope:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._keep_reviewing)
                    if self._webhook:
                        group.start_soon(self._keep_delivering, self._webhook)
                    while True:
                        await context.next_lookup.sleep(context.every)
                        await self._look_up(group)
                        # Many replicas may each ask for a lookup.
                        await anyio.sleep(min(context.every / 10, 1))
        finally:
            with anyio.CancelScope(shield=True):
                await context.archive.save(self.state)
            context.archive.close()

    @property
    def is_stalled(self) -> bool:
        is_late = monotonic() - self._looked_up_at > self.context.fresh_for + _LONGEST_LOOKUP_S
        return is_late or any(replica.is_stalled for replica in self.replicas.values())

    def name_revision(self, revision: str) -> None:
        """Have the replicas looked up and gated afresh, unless this is the current revision."""
        if revision != self.state.revision:
            self.state.revision, self.state.named = revision, self.state.named + 1
            self.context.record(f"a rollout named the revision {revision}")
            self.context.next_lookup.wake()

    def causes(self) -> list[WatchCause]:
        """Return what keeps the tier from passing, and bring each verdict up to date."""
        return self._tier_causes(self._by_replica())

    def _tier_causes(self, by_replica: ByReplica) -> list[WatchCause]:
        causes = _merged([("", self._own_causes()), *by_replica.items()])
        # Until the first lookup, a stored failure keeps its date.
        if self.context.demands:
            self.state.update(verdict_for(causes))
        return causes

    def causes_of_revision(self) -> list[WatchCause]:
        """Return what keeps the current revision from passing. Only its own faults fail it."""
        state = self.state
        own = [
            (replica.tier.base_url, fault.causes)
            for replica in self.replicas.values()
            for fault in replica.faults().values()
            if fault.rollout == state.named and not replica.unlisted
        ]
        # A replica that a failed lookup can't vouch for may belong to another revision.
        if verdict_for(causes := _merged(own)) == "fail" and verdict_of(self._found) == "pass":
            return causes
        causes = self.causes()
        for cause in causes:
            cause.finding = cause.finding.model_copy(
                update={"severity": "warning", "inconclusive": True}
            )
        return causes

    def _in_service(self, by_replica: ByReplica) -> set[ReplicaWatcher]:
        """Return the replicas that should get traffic.

        If all that answer share a fault, taking them out would leave users with no serve at all,
        and the fault may well be the watcher's own. They stay until some replica is well.
        """
        state = self.state
        listed = [replica for replica in self.replicas.values() if not replica.unlisted]
        ready = {own for own in listed if own.is_ready(by_replica[own.tier.base_url])}
        if ready or any(own.state.is_admitted and not own.state.faults for own in listed):
            state.shared = []
            return ready
        symptoms = {replica: replica.symptoms() for replica in listed}
        answering = [shown for shown in symptoms.values() if shown and CONNECTION not in shown]
        if len(compared := answering or [*symptoms.values()]) > 1:
            state.shared = sorted({*state.shared, *set.intersection(*compared)})
        return {own for own, shown in symptoms.items() if not shown.isdisjoint(state.shared)}

    def is_ready(self, url: str | None) -> bool:
        """Return the readiness of one replica, or else whether any that answers is ready."""
        if url is None:
            ready = self._in_service(self._by_replica())
            return any(CONNECTION not in replica.state.faults for replica in ready)
        if (replica := self.replicas.get(address_of(url))) is None:
            return False
        return replica.is_ready(replica.causes()) or replica in self._in_service(self._by_replica())

    def snapshot(self) -> Watch:
        state, by_replica = self.state, self._by_replica()
        causes, ready = self._tier_causes(by_replica), self._in_service(by_replica)
        warnings = [found for found in self._found if found.verdict == "pass"]
        if self.context.references.is_blind() or not identity_api(self.context.plan.tier):
            blind = "the tier gives no logprobs over chat, so a change of weights would not show"
            warnings.append(finding("drift-unknown", blind, effect="warns"))
        return Watch(
            tier=self.context.plan.tier.name,
            verdict=verdict_for(causes),
            finished_at=now(),
            since=state.since,
            revision=state.revision,
            causes=causes,
            warnings=[*map(cause_of, warnings)],
            replicas=[
                _row(replica, by_replica[replica.tier.base_url], replica in ready)
                for replica in self.replicas.values()
            ],
            history=state.history,
            unsent_notifications=len(state.outbox),
        )

    def _own_causes(self) -> list[WatchCause]:
        found = [found for found in self._found if found.verdict != "pass"]
        if not self.replicas and not self._is_new_plan:
            why = found[0].message if found else "the tier has no replica"
            effect: Effect | None = "fails" if self.state.had_replicas else None
            found = [finding("replicas-not-found", why, effect=effect), *found[1:]]
        self.state.lookup.update(verdict_of(found))
        return [*map(cause_of, found)]

    def _by_replica(self) -> ByReplica:
        causes = {}
        for replica in self.replicas.values():
            causes[replica.tier.base_url] = own = replica.causes()
            replica.state.update(verdict_for(own))
        return causes

    async def _look_up(self, group: TaskGroup) -> None:
        context, state = self.context, self.state
        plan, demands, named = self._plan, self._demands, state.named
        try:
            members = await find_members(plan.config, plan.tier)
            await context.references.refresh(plan.tier)
        except (UsageError, OSError) as error:
            members = Members(plan.tier, findings=[finding("replicas-not-found", str(error))])
        has_failed = any(found.code == "replicas-not-found" for found in members.findings)
        is_first, is_news = not context.demands, demands != context.demands
        context.plan, context.demands, self._found = plan, demands, members.findings
        if not has_failed:
            state.rollout, is_news = named, is_news or named != state.rollout

        # In DNS, the tier's own URL is a name for any of its replicas.
        asked = [] if has_failed and plan.tier.replicas_from == "dns" else members.asked
        listed = {address_of(replica.base_url): replica for replica in asked}
        for key, replica in [*self.replicas.items()]:
            if key in listed:
                replica.tier, replica.unlisted = listed[key], 0
            # While the lookup fails, the replicas that answer are still watched.
            elif not has_failed or CONNECTION in replica.state.faults:
                replica.unlisted += _LOOKUPS_TO_LEAVE if self._is_new_plan else 1
            if replica.unlisted >= _LOOKUPS_TO_LEAVE:
                self.replicas.pop(key).scope.cancel()
                self._forget(replica.tier.base_url)
            elif is_news:
                replica.timer.wake()
        new = [tier for key, tier in listed.items() if key not in self.replicas]
        for place, tier in enumerate(new):
            if tier.base_url not in state.replicas and not is_first:
                context.record("it joined the tier", tier.base_url)
            own = state.replicas.setdefault(tier.base_url, ReplicaState())
            replica = self.replicas[address_of(tier.base_url)] = ReplicaWatcher(context, tier, own)
            group.start_soon(replica.run, place * min(context.every / len(new), _STAGGER_S))
        if not has_failed:
            watched = {replica.tier.base_url for replica in self.replicas.values()}
            for url in state.replicas.keys() - watched:
                self._forget(url)
        state.had_replicas |= any(own.was_reached for own in state.replicas.values())
        self._looked_up_at, self._is_new_plan = monotonic(), plan is not self._plan

    def _forget(self, url: str) -> None:
        left = self.state.replicas.pop(url)
        self.context.record("it left the tier", url)
        if left.announced.verdict != "pass":
            self.state.lost[url] = left.announced.codes

    async def _keep_reviewing(self) -> None:
        context = self.context
        while True:
            await anyio.sleep(min(context.every, _REVIEW_EVERY_S))
            self._review()
            await context.archive.save(self.state)
            gates = (replica.admission.gate for replica in self.replicas.values())
            faults = (
                fault for own in self.state.replicas.values() for fault in own.faults.values()
            )
            needed = [
                *(gate.evidence.run_id for gate in gates if gate),
                *(f.run_id for f in faults),
            ]
            context.archive.prune(needed)

    def _review(self) -> None:
        """Record what has changed, and announce it unless a message has just been sent."""
        if not self.context.demands:
            return
        state, by_replica = self.state, self._by_replica()
        self._tier_causes(by_replica)
        self._in_service(by_replica)  # This notes a shared fault, even if no caller asks.
        subjects: list[Subject] = [("", state.lookup, self._own_causes())]
        subjects += (
            (own.tier.base_url, own.state, by_replica[own.tier.base_url])
            for own in self.replicas.values()
            if not own.is_diagnosing
        )
        for url, standing, causes in subjects:
            if take_for_history(standing, causes):
                seen = "; ".join(f"{c.finding.code}: {c.finding.message}" for c in causes)
                good = "it recovered" if url else "its replicas are found again"
                self.context.record(seen or good, url or None, verdict_for(causes))
        if monotonic() >= self._next_message_at:
            self._announce([subject for subject in subjects if take_for_message(*subject[1:])])

    def _announce(self, news: list[Subject]) -> None:
        state, context = self.state, self.context
        changed = [(url, causes) for url, _, causes in news]
        for url, codes in state.lost.items():
            seen = f"it left the tier without recovering from {', '.join(codes)}"
            changed.append((url, [cause_of(finding("replica-lost", seen, effect="warns"))]))
        state.lost = {}
        if not (changed and self._webhook):
            return
        passing = sum(replica.state.verdict == "pass" for replica in self.replicas.values())
        summary = f"{passing} of {len(self.replicas)} replicas pass."
        if any(standing.announced.is_relapse for _, standing, _ in news):
            wait = spoken_duration(STEADY_FOR.total_seconds())
            summary += f" The fault comes and goes, so a recovery is announced after {wait}."
        recovered = [url for url, causes in changed if url and not causes]
        name, causes = context.plan.tier.name, _merged(changed)
        body = message("watch", name, state.verdict, summary, causes, recovered)
        state.outbox = [*state.outbox, body][-_MOST_UNSENT:]
        self._next_message_at = monotonic() + min(2 * context.every, _LONGEST_GATHERING_S)

    async def _keep_delivering(self, webhook: Webhook) -> None:
        state = self.state
        while True:
            await anyio.sleep(min(self.context.every, _REVIEW_EVERY_S) / 4)
            while state.outbox:
                await webhook.deliver(body := state.outbox[0])
                state.outbox = [waiting for waiting in state.outbox if waiting is not body]
                await self.context.archive.save(state)


def verdict_for(causes: Iterable[WatchCause]) -> Verdict:
    return verdict_of(cause.finding for cause in causes)


def _merged(by_replica: Iterable[tuple[str, list[WatchCause]]]) -> list[WatchCause]:
    """Return each cause once, with the replicas that have it. The tier's own have no URL."""
    merged: dict[tuple[str, str], WatchCause] = {}
    for url, causes in by_replica:
        for cause in causes:
            if (key := (cause.finding.code, cause.finding.verdict)) not in merged:
                merged[key] = cause.model_copy(update={"replicas": []})
            if url and url not in merged[key].replicas[-1:]:
                merged[key].replicas.append(url)
    return sorted(merged.values(), key=lambda cause: depth_of(cause.finding))


def _row(replica: ReplicaWatcher, causes: list[WatchCause], is_ready: bool) -> WatchedReplica:
    return WatchedReplica(
        base_url=replica.tier.base_url,
        verdict=replica.state.verdict,
        since=replica.state.since,
        ready=is_ready,
        serve=replica.connection.identity,
        codes=[*dict.fromkeys(cause.finding.code for cause in causes)],
        checked_at=replica.checked_at,
        probes=replica.probes,
        failed_probes=replica.failed_probes,
        last_fault=replica.last_fault,
        uncached_tokens=replica.uncached_tokens,
    )
