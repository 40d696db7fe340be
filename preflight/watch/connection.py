"""Stay connected to a replica, and notice when it has restarted."""

from collections.abc import Callable
from functools import partial

import anyio

from ..config.tier import Tier
from ..evidence.run import Identity
from ..send.connect import discover, identify
from ..send.speed import Speed
from ..send.target import Target
from ..send.tasks import in_background
from ..wire.reply import Problem
from ..wire.unreachable import UnreachableError, out_of_time
from .state import ReplicaState

_RESTART_FIELDS = {"boot_id", "version", "fingerprint"}
# A URL may be a load balancer's, behind which several processes take turns.
_MOST_FACTS = 64
_IDENTIFY_S = 5
# A serve that is known to be down gets this long to show life, and is then asked anew.
SILENT_WHILE_DOWN_S = 30.0


class Connection:
    def __init__(self, state: ReplicaState, restarted: Callable[[], None]) -> None:
        self.identity = Identity()
        self._state, self._restarted = state, restarted
        self._tier: Tier | None = None
        self._targets: dict[str, Target] = {}
        self._speed = Speed()

    def over(self, api: str) -> Target:
        return self._targets[api]

    def drop(self) -> None:
        """Connect again next time. A watchdog that has declared a serve dead sends nothing more."""
        self._targets = {}

    async def reach(self, tier: Tier, *, is_down: bool) -> None:
        """Make sure that the connection is to the serve's present process."""
        if self._targets and tier == self._tier:
            target, identity = self._targets[tier.api[0]], Identity()
            with anyio.move_on_after(_IDENTIFY_S):
                identity = await target.engine.identify(target.client, target.card)
            if not self._new_facts(identity):
                return
        self.drop()
        target = await discover(tier)
        target.watchdog.speed = self._speed
        with anyio.move_on_after(tier.deadline) as scope:
            async with in_background(partial(_limit_silence, target, scope, is_down)):
                await identify(target)
        if scope.cancelled_caught:
            late = Problem("serve-died", "it still answers nothing")
            raise UnreachableError(late if is_down else out_of_time(tier.deadline))
        self._learn(target.identity, is_down)
        self._tier, self._targets = tier, {api: target.over(api) for api in tier.api}

    def _learn(self, identity: Identity, was_down: bool) -> None:
        state, new = self._state, self._new_facts(identity)
        known_fields = {fact.partition("=")[0] for fact in state.facts}
        has_changed = any(fact.partition("=")[0] in known_fields for fact in new)
        if state.was_reached and (has_changed or (was_down and identity.boot_id is None)):
            self._restarted()
        elif self._tier is None and identity.boot_id is None:
            state.gated_for = None  # It may have restarted while no watcher was running.
        state.facts, state.was_reached = [*state.facts, *new][-_MOST_FACTS:], True
        self.identity = identity

    def _new_facts(self, identity: Identity) -> list[str]:
        """Return what it has not shown before. A busy serve may leave out some of its facts."""
        shown = identity.model_dump(include=_RESTART_FIELDS, exclude_none=True)
        facts = (f"{field}={value[:100]}" for field, value in shown.items())
        return [fact for fact in facts if fact not in self._state.facts]


async def _limit_silence(target: Target, scope: anyio.CancelScope, is_down: bool) -> None:
    """Give up on a request that a hung engine may have lost, unless its counters are moving."""
    while is_down:
        before = await target.activity()
        await anyio.sleep(SILENT_WHILE_DOWN_S)
        if (await target.activity()).work_done == before.work_done:
            scope.cancel()
