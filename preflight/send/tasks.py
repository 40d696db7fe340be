"""Run coroutines side by side, or one in the background."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager

import anyio


async def gather(work: Iterable[Awaitable[object]], at_once: int | None = None) -> None:
    """Await everything, in order and at most `at_once` at a time. One error cancels the rest."""
    if at_once is None:
        work = list(work)
        at_once = len(work)
    queue = iter(work)

    async def worker() -> None:
        for item in queue:
            await item

    async with anyio.create_task_group() as group:
        for _ in range(at_once):
            group.start_soon(worker)


@asynccontextmanager
async def in_background(watch: Callable[[], Coroutine[None, None, None]]) -> AsyncIterator[None]:
    """Run `watch` until the block ends."""
    async with anyio.create_task_group() as group:
        group.start_soon(watch)
        yield
        group.cancel_scope.cancel()
