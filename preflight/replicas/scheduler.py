"""Decide when each replica's gate may start."""

import resource
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio

from ..config.tier import Tier
from ..config.urls import address_of, host_of
from ..send.tasks import in_background

# More gates than this at their busiest would wait for our CPU, and that would read as latency.
_STARTING_AT_ONCE = 16
# A gate that has run this long is waiting for its serve, and keeps no other from starting.
_STARTING_S = 5.0
_SOCKETS_BESIDE_TOOLS = 24
_FILES_OF_OUR_OWN = 128


class GpuScheduler:
    """Replicas on one GPU take turns. The others run side by side, as far as sockets allow."""

    def __init__(self, tier: Tier, replicas: int) -> None:
        self._tier = tier
        self._declared = {address_of(url): gpus for url, gpus in tier.replica_gpus.items()}
        self._gpus = defaultdict[str, anyio.Lock](anyio.Lock)
        self._starting = anyio.Semaphore(_STARTING_AT_ONCE)
        sockets = tier.tool_batch + _SOCKETS_BESIDE_TOOLS
        files = _allow_open_files(_FILES_OF_OUR_OWN + replicas * sockets)
        self._running = anyio.Semaphore(max(1, (files - _FILES_OF_OUR_OWN) // sockets))

    @asynccontextmanager
    async def slot(self, url: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            # Locks are always taken in the same order, to avoid a deadlock.
            for gpu in sorted(set(self._gpus_of(url))):
                await held.enter_async_context(self._gpus[gpu])
            await held.enter_async_context(self._running)
            await self._starting.acquire()
            async with in_background(self._make_way):
                yield

    async def _make_way(self) -> None:
        try:
            await anyio.sleep(_STARTING_S)
        finally:
            self._starting.release()

    def _gpus_of(self, url: str) -> tuple[str, ...]:
        """Return a replica's declared GPUs, or else the tier's own if it is on that host."""
        on_its_host = host_of(url) == host_of(self._tier.base_url)
        return self._declared.get(address_of(url), self._tier.gpu if on_its_host else ())


def _allow_open_files(wanted: int) -> int:
    """Raise the limit on open files and return it. Hitting it would look like a fault."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with suppress(ValueError, OSError):
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        return raised
    return soft
