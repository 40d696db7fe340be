"""When each replica's gate may start."""

import resource
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio

from ..config.tier import Tier
from ..config.urls import address_of, host_of

# More gates than this at their busiest would wait for our CPU, and that would read as latency.
_STARTING_AT_ONCE = 16
# A gate that has run this long is waiting for its serve, and keeps no other from starting.
_STARTING_S = 5.0
_SOCKETS_BESIDE_TOOLS = 24
_FILES_OF_OUR_OWN = 128


class Turns:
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
    async def of(self, url: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            # In one order, so that no two wait for each other.
            for gpu in sorted(set(self._gpus_of(url))):
                await held.enter_async_context(self._gpus[gpu])
            await held.enter_async_context(self._running)
            await self._starting.acquire()
            async with anyio.create_task_group() as timer:
                timer.start_soon(self._make_way)
                yield
                timer.cancel_scope.cancel()

    async def _make_way(self) -> None:
        try:
            await anyio.sleep(_STARTING_S)
        finally:
            self._starting.release()

    def _gpus_of(self, url: str) -> tuple[str, ...]:
        """The tier's own `gpu` stands for every replica on its host that has none declared."""
        on_its_host = host_of(url) == host_of(self._tier.base_url)
        return self._declared.get(address_of(url), self._tier.gpu if on_its_host else ())


def _allow_open_files(wanted: int) -> int:
    """How many of them may be open. The usual limit of 1,024 would pass for a replica's fault."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with suppress(ValueError, OSError):
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        return raised
    return soft
