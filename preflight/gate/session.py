"""What the checks of one run share: the target, the traffic to it, and the record."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import anyio

from ..config.file import Config
from ..measure.plant import Plant
from ..measure.ruler import Ruler
from ..wire import responses, shapes
from ..wire.client import default_timeout
from ..wire.reply import Reply
from ..wire.shapes import Json
from ..wire.target import Target
from .recorder import Recorder
from .traffic import Flight, Traffic

_CHARACTERS_A_TOKEN = 3  # Low, so that the estimate is high.


def estimate_tokens(request: Json) -> int:
    return len(shapes.dumps(request)) // _CHARACTERS_A_TOKEN


class Session:
    def __init__(self, config: Config, target: Target, recorder: Recorder, seed: int) -> None:
        self.config = config
        self.target = target
        self.recorder = recorder
        self.ruler = Ruler(target, partial(self.send, "sizing"))
        self._seed = seed
        self._plants: list[Plant] = []
        self._traffic = Traffic()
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
        timeout: float | None = None,
        hang_up: Callable[[Reply], bool] | None = None,
    ) -> Reply:
        """Send one request within its deadline, and record it whatever becomes of it."""
        timeout = self.target.tier.timeout or timeout
        cap = request.get("max_tokens") or request.get("max_completion_tokens") or 0
        allowance = timeout or default_timeout(estimate_tokens(request), cap)
        flight = Flight(Reply(request), anyio.CancelScope(), allowance, elastic=timeout is None)
        async with self._slots:
            self.recorder.add(check, flight.reply, alone=alone, endpoint=self.target.tier)
            self._traffic.depart(flight)
            try:
                with flight.scope:
                    await self.target.client.send(flight.reply, hang_up=hang_up)
            finally:
                self._traffic.arrive(flight)
        return flight.reply

    async def respond(self, check: str, request: Json, *, alone: bool) -> Reply:
        reply, tier = Reply(request), self.target.tier
        timeout = default_timeout(estimate_tokens(request), request["max_output_tokens"])
        async with self._slots:
            self.recorder.add(check, reply, alone=alone, route=responses.ROUTE)
            await responses.send_response(self.target.client, reply, tier.timeout or timeout)
        return reply
