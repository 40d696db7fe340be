"""What the watchers of one tier's replicas share."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from ..evidence.document import Verdict
from ..evidence.watch import Event
from ..gate.plan import Plan
from ..replicas.scheduler import GpuScheduler
from .archive import Archive
from .identity import References
from .state import TierState

# A verdict holds for this many intervals, and for as long again as a hang takes to be named.
_FRESH_INTERVALS = 4
FRESH_FOR_S = 180.0


class Timer:
    """A sleep that another task can cut short, also before it has begun."""

    def __init__(self) -> None:
        self._woken = anyio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def sleep(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._woken.wait()
        self._woken = anyio.Event()


@dataclass
class TierContext:
    plan: Plan
    every: float
    state: TierState
    archive: Archive
    references: References
    gpus: GpuScheduler
    # This limits the gates of all tiers, which hold their prompts in memory.
    gates: anyio.Semaphore
    tell: Callable[[str], None]
    # This is a digest of what the tier's gate demands.
    demands: str = ""
    next_lookup: Timer = field(default_factory=Timer)

    @property
    def fresh_for(self) -> float:
        return _FRESH_INTERVALS * self.every + FRESH_FOR_S

    def record(
        self, message: str, replica: str | None = None, verdict: Verdict | None = None
    ) -> None:
        """Add a line to the tier's history and to the log."""
        self.state.add(event := Event(replica=replica, verdict=verdict, message=message))
        words = [self.plan.tier.name, replica, verdict and verdict.upper(), message]
        self.tell(f"{event.at:%Y-%m-%d %H:%M:%S} {' '.join(filter(None, words))}")
