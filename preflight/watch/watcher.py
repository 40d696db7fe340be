"""Run the watchers of all tiers, and change them when the config is read again."""

import signal
import threading
from collections.abc import Callable, Sequence

import anyio
from anyio.abc import TaskGroup

from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.document import ALL_TIERS, Finding, now, worst
from ..evidence.observer import Observer
from ..evidence.store import Store
from ..evidence.watch import Watches
from ..gate.plan import Plan
from ..notify.webhook import Webhook
from ..replicas.scheduler import GpuScheduler
from .archive import Archive
from .context import TierContext
from .identity import References
from .replica import cause_of
from .tier import TierWatcher

_GATES_AT_ONCE = 16


class Watcher:
    def __init__(
        self,
        store: Store,
        every: float,
        webhook: Webhook | None,
        replay_flags: Sequence[str],
        observer: Observer,
    ) -> None:
        self.tiers: dict[str, TierWatcher] = {}
        self.config_error: Finding | None = None
        self._store, self._every, self._webhook = store, every, webhook
        self._replay_flags, self._observer = replay_flags, observer
        self._gates = anyio.Semaphore(_GATES_AT_ONCE)

    def follow(self, plans: list[Plan], group: TaskGroup) -> None:
        """Watch these tiers and no others. If one can't be opened, nothing changes."""
        wanted, opened = {plan.tier.name: plan for plan in plans}, {}
        try:
            for name in (name for name in wanted if name not in self.tiers):
                opened[name] = self._open(wanted[name])
        except UsageError:
            for tier in opened.values():
                tier.context.archive.close()
            raise
        for name, tier in self.tiers.items():
            if name in wanted:
                tier.use(wanted[name])
            else:
                tier.scope.cancel()
        for tier in opened.values():
            group.start_soon(tier.run)
        self.tiers = {name: (self.tiers | opened)[name] for name in wanted}

    async def reload_on_sighup(self, read: Callable[[], list[Plan]], group: TaskGroup) -> None:
        if threading.current_thread() is not threading.main_thread():
            return  # Only the main thread gets signals.
        with anyio.open_signal_receiver(signal.SIGHUP) as signals:
            async for _ in signals:
                try:
                    self.follow(read(), group)
                    self.config_error = None
                    self._observer.tell("the config was read again")
                except (UsageError, OSError) as error:
                    self.config_error = finding("config-rejected", str(error))
                    self._observer.warn(f"the old config stays in use: {error}")

    @property
    def stalled(self) -> list[str]:
        """Return the tiers in which some probing has stopped."""
        return [name for name, tier in self.tiers.items() if tier.is_stalled]

    def snapshot(self) -> Watches:
        tiers = [tier.snapshot() for tier in self.tiers.values()]
        if self.config_error:
            for tier in tiers:
                tier.warnings.append(cause_of(self.config_error))
        verdict = worst(tier.verdict for tier in tiers)
        return Watches(tier=ALL_TIERS, verdict=verdict, finished_at=now(), tiers=tiers)

    def _open(self, plan: Plan) -> TierWatcher:
        archive = Archive(self._store, plan.tier.name, self._replay_flags, self._observer.warn)
        state, gpus = archive.load(), GpuScheduler(plan.tier, 4 * _GATES_AT_ONCE)
        references = References(state, self._store)
        context = TierContext(
            plan, self._every, state, archive, references, gpus, self._gates, self._observer.tell
        )
        return TierWatcher(context, self._webhook)
