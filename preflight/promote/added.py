"""Gate the serves that a candidate adds to routes, and try those that a rollback returns to."""

from collections.abc import Iterable
from dataclasses import replace

from ..config.file import Config
from ..config.tier import Tier
from ..config.urls import same_host, same_serve
from ..errors import UsageError
from ..evals.drift_prompts import DRIFT
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..gate.plan import Plan, make_plan
from ..replicas.members import describes, replica_at
from ..routers.base import Backend
from ..routers.proof import ROUTE_CHECK
from ..routers.serves import bare_tier
from ..send.apis import over_its_own_api
from ..send.connect import discover
from ..wire.unreachable import UnreachableError
from .edits import Edits, describe, same_model


class AddedServes:
    """Finds out how each new serve of `edits` is asked, and what it must prove."""

    def __init__(self, config: Config, tier: Tier, edits: Edits) -> None:
        others = [other for other in config.tiers() if other.name != tier.name]
        self._tier, self._tiers, self._edits = tier, [tier, *others], edits

    def replicas(self, rows: Iterable[Backend]) -> list[Backend]:
        """Return those rows of the promoted route that are gated with the tier's own serve."""
        own, *others = self._tiers
        sharing = [other for other in others if other.route == own.route]
        return [
            row
            for row in rows
            if row.base_url
            and not row.is_at(own.addresses[0])
            and (describes(own, row) or not any(describes(other, row) for other in sharing))
        ]

    async def to_gate(
        self, gated: list[Backend]
    ) -> tuple[list[tuple[Backend, Tier]], list[Finding]]:
        """Return the serves that are not `gated` yet, and a finding for each that can't be."""
        serves: list[tuple[Backend, Tier]] = []
        findings: list[Finding] = []
        rows = self._edits.serves
        for route in filter(None, (tier.route for tier in self._tiers)):
            rows += self._edits.serves_of(route)
        for row in dict.fromkeys(rows):
            if any(same_model(row, other) for other in gated) or not await self._needs_gate(row):
                continue
            tier, reasons = self.reach(row)
            findings += reasons
            if tier and not row.speaks_openai and not await _lists_models(tier):
                findings.append(_not_gated(row, "it shows no OpenAI-compatible API"))
                continue
            if tier and not row.mode and not self._tiers_of(row):
                # Rows for embeddings and rerank often have no mode. Any other serve needs chat.
                detected = await over_its_own_api(tier)
                tier = tier if detected.generates else detected
            if tier and all(tier != other for _, other in serves):
                serves.append((row, tier))
        return serves, findings

    def reach(self, row: Backend) -> tuple[Tier | None, list[Finding]]:
        """Return the tier by which the row's serve is asked, or the reasons why it can't be."""
        routed = self._tiers_of(row)
        if not row.base_url:
            if routed and len(self._edits.new.of(row.route)) == 1:
                return routed[0], []
            return None, [_not_gated(row, "its address is in a variable or a credential")]
        named = [tier for tier in [*routed, *self._tiers] if describes(tier, row)]
        if tier := next(iter(named + routed), None):
            return replica_at(tier, row)
        if not same_serve(self._tier.addresses[0], self._tier.base_url):
            return None, [_not_gated(row, "the router's addresses are not ours")]
        try:
            bare = bare_tier(row if self._may_have_key(row) else replace(row, key=None))
        except UsageError as error:
            return None, [_not_gated(row, str(error))]
        limits = self._tier.model_dump(include={"timeout", "deadline", "seed", "allow_busy"})
        return bare.model_copy(update=limits), []

    def _tiers_of(self, row: Backend) -> list[Tier]:
        return [tier for tier in self._tiers if row in self._edits.new.of(tier.route or "")]

    def _may_have_key(self, row: Backend) -> bool:
        """A candidate must not get one of our variables sent to a host of its own choice."""
        known = [old.base_url for old in self._edits.old.backends if old.base_url]
        known += [tier.base_url for tier in self._tiers]
        return not row.key_variable or any(same_host(url, row.base_url or "") for url in known)

    async def _needs_gate(self, row: Backend) -> bool:
        old, own = self._edits.old, self._tier
        routed = self._tiers_of(row)
        if own in routed and (row.is_at(own.addresses[0]) or self._is_unsettled_own(row)):
            return False
        if not routed and any(same_model(row, other) for other in old.backends):
            return False
        if not row.model or not any(other.is_at(row.base_url) for other in old.of(row.route)):
            return True
        # A name that the serve does not list is no new model. The router's trial judges it.
        tier, _ = self.reach(row)
        try:
            return tier is not None and row.model in (await discover(tier)).model_names
        except UnreachableError:
            return True

    def _is_unsettled_own(self, row: Backend) -> bool:
        """Return whether this row has no known address, and no other row can be this serve."""
        rows = self._edits.new.of(self._tier.route or "")
        possible = [r for r in rows if not r.base_url or r.is_at(self._tier.addresses[0])]
        return possible == [row]


def direct_plan(config: Config, tier: Tier) -> Plan:
    """Plan the tier's checks that need no router and no reference, or else the default ones."""
    plan = make_plan(config, tier)
    if steps := [step for step in plan.steps if step.check.name not in (ROUTE_CHECK, DRIFT)]:
        return replace(plan, steps=steps)
    return make_plan(config, tier.model_copy(update={"checks": ("default",)}))


async def _lists_models(tier: Tier) -> bool:
    try:
        return bool((await discover(tier)).cards)
    except UnreachableError:
        return False


def _not_gated(row: Backend, why: str) -> Finding:
    return finding("serve-not-gated", f"{describe(row)} can't be asked from here: {why}")
