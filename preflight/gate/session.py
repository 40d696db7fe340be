"""What the checks of one run share: the target, the planted values, and the record."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from time import perf_counter

import anyio

from ..config.file import Config
from ..prompts.plant import Plant
from ..prompts.sizer import PromptSizer
from ..wire import responses
from ..wire.reply import Reply
from ..wire.speed import FEWEST_TIMED, Work
from ..wire.target import Target
from ..wire.untrusted import Json, dumps
from .recorder import Recorder

_CHARACTERS_A_TOKEN = 3  # Low, so that the estimate is high.


def estimate_tokens(request: Json) -> int:
    return len(dumps(request)) // _CHARACTERS_A_TOKEN


class Session:
    def __init__(self, config: Config, target: Target, recorder: Recorder, seed: int) -> None:
        self.config = config
        self.target = target
        self.recorder = recorder
        self.sizer = PromptSizer(target, partial(self.send, "sizing"))
        self._seed = seed
        self._plants: list[Plant] = []
        self._first_sent: dict[str | None, float] = {}
        limit = target.tier.max_concurrency
        self._slots = anyio.Semaphore(limit) if limit else nullcontext()

    def plant_for(self, check: str, *, alone: bool) -> Plant:
        """A second run gets the same values, in fresh filler, so that only the load differs."""
        self._plants.append(Plant(f"{self._seed}:{check}", filler_seed="alone" if alone else ""))
        return self._plants[-1]

    def was_planted(self, number: str) -> bool:
        return any(number in plant.numbers for plant in self._plants)

    async def send(
        self,
        check: str,
        request: Json,
        *,
        alone: bool = False,
        hang_up: Callable[[Reply], bool] | None = None,
    ) -> Reply:
        """Send one request, and record it whatever becomes of it."""
        reply = Reply(request)
        async with self._slots:
            with self.recorder.recording(check, reply, alone=alone, endpoint=self.target.tier):
                opening = self._fresh_opening(request)
                began = self._first_sent.setdefault(opening, perf_counter())
                await self.target.send(reply, hang_up=hang_up)
        # Whichever request of an opening had it prefilled, that began no sooner than the first.
        if opening and (reply.prompt_tokens or 0) >= FEWEST_TIMED:
            self.target.watchdog.speed.note_prefill(reply, reply.ended_at - began)
        return reply

    def _fresh_opening(self, request: Json) -> str | None:
        """That of the request's filler, where no earlier run can have put it into a cache."""
        if self.target.tier.seed is not None:
            return None
        start = Work.of(request).opening or ""
        return next(
            (each for plant in self._plants for each in plant.openings if each in start), None
        )

    async def respond(self, check: str, request: Json, *, alone: bool) -> Reply:
        reply, target = Reply(request), self.target
        send = partial(responses.send_response, target.client, reply)
        async with self._slots:
            with self.recorder.recording(check, reply, alone=alone, route=responses.ROUTE):
                # Its stream is read in one piece, so it is as silent as an unstreamed reply.
                await target.watchdog.run(reply, send, work=Work.of(request | {"stream": False}))
        return reply
