"""What the checks of one run share: the target, the planted values, and the record."""

import copy
from collections.abc import Callable
from functools import partial
from time import perf_counter

from ..config.file import Config
from ..prompts.plant import Plant
from ..prompts.sizer import PromptSizer
from ..wire.reply import Reply
from ..wire.request import Request
from ..wire.speed import FEWEST_TIMED, Work
from ..wire.target import Target
from .recorder import Recorder, Sender


class Session:
    def __init__(self, config: Config, target: Target, recorder: Recorder, seed: int) -> None:
        self.config = config
        self.target = target
        self.recorder = recorder
        self.sizer = PromptSizer(target, partial(self.ask, "sizing"))
        self._seed = seed
        self._plants: list[Plant] = []
        self._first_sent: dict[str | None, float] = {}

    def over(self, api: str) -> "Session":
        """The same run, with its requests sent by another of the serve's APIs."""
        if api == self.target.api:
            return self
        other = copy.copy(self)
        other.target = self.target.over(api)
        other.sizer = PromptSizer(other.target, partial(other.ask, "sizing"))
        return other

    def plant_for(self, path: str, *, alone: bool) -> Plant:
        """A second run gets the same values, in fresh filler, so that only the load differs."""
        self._plants.append(Plant(f"{self._seed}:{path}", filler_seed="alone" if alone else ""))
        return self._plants[-1]

    def was_planted(self, value: str) -> bool:
        """Return whether this run drew the number, or declared a tool of this name."""
        if value.isdigit():
            return any(value in plant.numbers for plant in self._plants)
        return any(value in reply.asked.tool_names for reply in self.recorder.replies)

    async def ask(self, purpose: str, request: Request) -> Reply:
        """One of the run's own requests, which belongs to no check."""
        await self.send(reply := self.target.prepare(request), Sender(purpose), self.target)
        return reply

    async def send(
        self,
        reply: Reply,
        sender: Sender,
        target: Target,
        hang_up: Callable[[Reply], bool] | None = None,
    ) -> None:
        """Send one request, and record it whatever becomes of it."""
        async with self.target.pacer.slot():
            with self.recorder.recording(reply, sender, target.tier):
                opening = self._fresh_opening(reply.asked)
                began = self._first_sent.setdefault(opening, perf_counter())
                await target.send(reply, hang_up=hang_up)
        # Whichever request of an opening had it prefilled, that began no sooner than the first.
        if opening and (reply.prompt_tokens or 0) >= FEWEST_TIMED:
            target.watchdog.speed.note_prefill(reply, reply.ended_at - began)

    def _fresh_opening(self, request: Request) -> str | None:
        """That of the request's filler, where no earlier run can have put it into a cache."""
        if self.target.tier.seed is not None:
            return None
        start = Work.of(request).opening or ""
        return next(
            (each for plant in self._plants for each in plant.openings if each in start), None
        )
