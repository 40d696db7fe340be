"""Requests that run at once each draw their own values, so that no reply's timing changes them."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import anyio

from ..prompts.plant import Plant

T = TypeVar("T")


@dataclass
class Branch:
    """A part of a check that runs from one step to the next."""

    tree: "Branches"
    path: str
    plant: Plant
    steps: int = 0

    def next_id(self) -> str:
        self.steps += 1
        return f"{self.path}/{self.steps}"


_current: ContextVar[Branch | None] = ContextVar("branch", default=None)


class Branches:
    def __init__(self, check: str, plant_for: Callable[[str], Plant]) -> None:
        self._plant_for = plant_for
        self._trunk = Branch(self, check, plant_for(check))

    @property
    def current(self) -> Branch:
        branch = _current.get()
        return branch if branch and branch.tree is self else self._trunk

    async def together(self, work: Iterable[Awaitable[T]]) -> list[T]:
        fork, results = self.current.next_id(), dict[int, T]()

        async def follow(index: int, item: Awaitable[T]) -> None:
            path = f"{fork}.{index + 1}"
            _current.set(Branch(self, path, self._plant_for(path)))
            results[index] = await item

        async with anyio.create_task_group() as group:
            for index, item in enumerate(work):
                group.start_soon(follow, index, item)
        return [results[index] for index in range(len(results))]
