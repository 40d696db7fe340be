"""Search for the smallest input that still fails."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


async def shrink(
    value: T,
    steps: Callable[[T], Iterable[tuple[Hashable, T]]],
    still_fails: Callable[[T], Awaitable[bool]],
) -> T:
    """Greedily replace a failing value with simpler ones that also fail, and return the last.

    `steps(value)` yields `(name, simpler value)` pairs, best first. Each name is tried only once.
    To stop early, such as when a budget is spent, yield nothing.
    """
    tried: set[Hashable] = set()
    while step := next((step for step in steps(value) if step[0] not in tried), None):
        name, simpler = step
        tried.add(name)
        if await still_fails(simpler):
            value = simpler
    return value


def groups(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield all the items, then each half, and so on down to single items."""
    size = len(items)
    while size:
        yield from (items[start : start + size] for start in range(0, len(items), size))
        size = (size + 1) // 2 if size > 1 else 0


async def bisect_length(
    low: int, high: int, works: Callable[[int], Awaitable[bool | None]], *, ratio: float
) -> tuple[int, int]:
    """Narrow a length that works and one that fails until they are within `ratio` of each other.

    If `works(length)` returns None, the search stops with the bounds that it has.
    """
    while high > ratio * low and low < (middle := round((low * high) ** 0.5)) < high:
        if (worked := await works(middle)) is None:
            break
        low, high = (middle, high) if worked else (low, middle)
    return low, high
