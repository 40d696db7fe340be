"""The one rule for a serve that has users: it is still checked, and gently."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from ..wire.metrics import Activity

# The number of requests that we keep in flight on a serve that has users.
GENTLE = 2
_LOOK_S = 0.2
_WATCH_EVERY_S = 1

ReadActivity = Callable[[], Awaitable[Activity]]


async def other_traffic(activity: ReadActivity) -> str | None:
    """Return what shows that the serve has users, or None if it is idle or does not report it.

    Call this while none of our own requests is in flight.
    """
    before = await activity()
    if before.requests is None:
        return None
    # A gauge alone misses users who are between two requests.
    await anyio.sleep(_LOOK_S)
    after = await activity()
    if requests := max(before.requests, after.requests or 0):
        return _running(requests)
    return "its token counters are moving" if after != before else None


class Pacer:
    """Limits the requests in flight to one serve, and lowers that limit when it sees users."""

    def __init__(self, most: int | None = None, *, allow_busy: bool = False) -> None:
        # This is the evidence that the serve has users. It stays None under `allow_busy`.
        self.users: str | None = None
        self.most_when_busy = GENTLE
        self._most = most or math.inf
        self._allow_busy = allow_busy
        self._slots = anyio.CapacityLimiter(self._most)
        self._peak = 0

    @property
    def is_gentle(self) -> bool:
        """Return whether other users have brought the limit down to GENTLE."""
        return self._slots.total_tokens <= GENTLE < self._most

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._slots:
            self._peak = max(self._peak, self._slots.borrowed_tokens)
            yield

    async def look(self, activity: ReadActivity) -> None:
        """Look for users, while none of our own requests is in flight."""
        if self._is_settled or not (sign := await other_traffic(activity)):
            return
        # Counters may lag behind our own last request, so after one it takes two looks.
        if not self._peak or await other_traffic(activity):
            self._slow_down(sign)

    async def watch(self, activity: ReadActivity) -> None:
        """Look for users who arrive during a long job, until this is cancelled."""
        while not self._is_settled:
            await anyio.sleep(_WATCH_EVERY_S)
            if (requests := (await activity()).requests) is None:
                return
            if requests > self._peak:
                self._slow_down(_running(requests - self._peak))

    @property
    def _is_settled(self) -> bool:
        return self._allow_busy or self.users is not None

    def _slow_down(self, sign: str) -> None:
        self.users = sign
        self._slots.total_tokens = min(self._most, self.most_when_busy)


def _running(requests: int) -> str:
    return f"it has {requests} {'request' if requests == 1 else 'requests'} running or queued"
