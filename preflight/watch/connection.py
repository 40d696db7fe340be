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
        is_connected = self._targets and tier == self._tier
        if is_connected and not self._new_facts(await _describe(self._targets[tier.api[0]])):
            return
        self.drop()
        target = await discover(tier)
        # A restart counts at once, since the first request may wait for long or be turned away.
        self._note(Identity(boot_id=(await _describe(target)).boot_id))
        target.watchdog.speed = self._speed
        with anyio.move_on_after(tier.deadline) as scope:
            async with in_background(partial(_limit_silence, target, scope, is_down)):
                await identify(target)
        if scope.cancelled_caught:
            late = Problem("serve-died", "it still answers nothing")
            raise UnreachableError(late if is_down else out_of_time(tier.deadline))
        self._learn(target.identity, is_down)
        self._tier, self._targets = tier, {api: target.over(api) for api in tier.api}

    def _note(self, identity: Identity) -> None:
        state, new = self._state, self._new_facts(identity)
        known_fields = {fact.partition("=")[0] for fact in state.facts}
        if state.was_reached and any(fact.partition("=")[0] in known_fields for fact in new):
            self._restarted()
        state.facts = [*state.facts, *new][-_MOST_FACTS:]

    def _learn(self, identity: Identity, was_down: bool) -> None:
        state = self._state
        self._note(identity)
        if identity.boot_id is None and was_down and state.was_reached and state.faults:
            self._restarted()
        elif identity.boot_id is None and self._tier is None:
            state.gated_for = None  # It may have restarted while no watcher was running.
        state.was_reached, self.identity = True, identity

    def _new_facts(self, identity: Identity) -> list[str]:
        """Return what it has not shown before. A busy serve may leave out some of its facts."""
        shown = identity.model_dump(include=_RESTART_FIELDS, exclude_none=True)
        facts = (f"{field}={value[:100]}" for field, value in shown.items())
        return [fact for fact in facts if fact not in self._state.facts]


async def _describe(target: Target) -> Identity:
    """Return what the serve says about itself without running its model."""
    with anyio.move_on_after(_IDENTIFY_S):
        return await target.engine.identify(target.client, target.card)
    return Identity()


async def _limit_silence(target: Target, scope: anyio.CancelScope, is_down: bool) -> None:
    """Give up on a request that a hung engine may have lost, unless its counters are moving."""
    while is_down:
        before = await target.activity()
        await anyio.sleep(SILENT_WHILE_DOWN_S)
        if (await target.activity()).work_done == before.work_done:
            scope.cancel()
