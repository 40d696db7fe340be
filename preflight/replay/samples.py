"""Resend a failure's requests, alone and under the original load, to see if it is still there."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import cycle

import anyio

from ..wire.untrusted import dumps
from .resending import Resender, Try
from .stored import StoredFailure, StoredRequest, StoredRun, most_at_once

_FEWEST_TRIES, _TRIES_FOR_A_RATE, _MOST_TRIES = 3, 20, 60
# The repeats of one failure may send this much, which is about 400,000 tokens.
_MOST_BYTES = 1_600_000
_LOAD_ROUNDS = 5
# These are the accepted chance of missing a fault that is still there, and its normal quantile.
_RISK, _Z = 0.05, 1.96

Tried = tuple[StoredRequest, Try]


@dataclass
class Tally:
    sign: str | None
    alone: list[Tried] = field(default_factory=list)
    loaded: list[Tried] = field(default_factory=list)
    at_once: int | None = None
    # Every request that the failure rests on has been sent.
    is_whole: bool = False

    @property
    def tried(self) -> list[Tried]:
        return [*self.alone, *self.loaded]

    def showing(self, tried: list[Tried]) -> list[Tried]:
        return [(request, one) for request, one in tried if self.sign in one.faults]


class Samples:
    """Failures often share requests, so each reply is kept and counts for all of them."""

    def __init__(self, resender: Resender, stored: StoredRun) -> None:
        self._resender = resender
        self._stored = stored
        self._alone = defaultdict[StoredRequest, list[Try]](list)
        self._loaded = defaultdict[StoredRequest, list[Try]](list)

    async def replay(self, failure: StoredFailure) -> Tally:
        requests = [each for each in failure.requests if self._resender.can_send(each.probe)]
        tally = Tally(failure.sign)
        if not requests:
            return tally
        needs_load = failure.sign is not None and not self._stored.failed_alone(failure)
        to_clear = self._tries_to_clear(failure)
        await self._send_alone(requests, tally, _FEWEST_TRIES if needs_load else to_clear)
        tally.is_whole = all(self._alone[each] for each in failure.requests)
        if needs_load and not any(one.faults for _, one in tally.alone):
            await self._send_under_load(failure, requests, tally)
            is_there = tally.showing(tally.loaded)
            # Send enough to show that the fault needs load, or else that it is gone.
            enough = min(to_clear, _TRIES_FOR_A_RATE) if is_there else to_clear
            await self._send_alone(requests, tally, enough)
        if tally.showing(tally.alone):
            tally.loaded, tally.at_once = [], None
        return tally

    async def _send_alone(self, requests: list[StoredRequest], tally: Tally, to_clear: int) -> None:
        tally.alone = [(each, one) for each in requests for one in self._alone[each]]
        affordable = _MOST_BYTES // max(len(dumps(each.probe.body)) for each in requests)
        for request in cycle(sorted(requests, key=lambda each: len(self._alone[each]))):
            tries, failed = len(tally.alone), len(tally.showing(tally.alone))
            if any(one.reply.status is None for _, one in tally.alone):
                return  # Each further try might wait just as long for nothing.
            if failed == tries or (not failed and any(one.faults for _, one in tally.alone)):
                wanted = _FEWEST_TRIES
            else:
                wanted = min(_TRIES_FOR_A_RATE if failed else to_clear, affordable)
            if self._alone[request] and (not tally.sign or tries >= max(wanted, _FEWEST_TRIES)):
                return
            one = await self._resender.send(request.probe, "replay", request.observation.sample)
            self._alone[request].append(one)
            tally.alone.append((request, one))

    def _tries_to_clear(self, failure: StoredFailure) -> int:
        """Return how many tries would reproduce the fault at its lowest plausible rate."""
        own = [e for e in self._stored.run.observations if e.check == failure.result.name]
        failed = len(failure.requests)
        total = max(failed, sum(not each.alone for each in own))
        # The rate is the lower end of Wilson's interval.
        spread = _Z * math.sqrt(failed * (total - failed) / total + _Z**2 / 4)
        rate = (failed + _Z**2 / 2 - spread) / (total + _Z**2)
        return min(_MOST_TRIES, math.ceil(math.log(_RISK) / math.log(1 - rate)))

    async def _send_under_load(
        self, failure: StoredFailure, requests: list[StoredRequest], tally: Tally
    ) -> None:
        around = self._stored.load_around(requests)
        load = [each for each in around if self._resender.can_send(each.probe)]
        tally.is_whole &= len(load) == len(around)
        if (at_once := most_at_once(load)) == 1:
            return
        tally.at_once, slots = at_once, anyio.Semaphore(at_once)
        # Under load, a different request may fail each time.
        peers = [
            each
            for each in load
            if each in requests
            or (
                (failure.stands_alone and each.observation.check == failure.result.name)
                and not each.faults
            )
        ]

        async def send(request: StoredRequest) -> None:
            async with slots:
                one = await self._resender.send(request.probe, "load", request.observation.sample)
            self._loaded[request].append(one)

        while True:
            tally.loaded = [(each, one) for each in peers for one in self._loaded[each]]
            rounds = min(len(self._loaded[each]) for each in requests)
            is_silent = any(one.reply.status is None for _, one in tally.loaded)
            has_rate = len(tally.loaded) >= _LOAD_ROUNDS and tally.showing(tally.loaded)
            if rounds >= _LOAD_ROUNDS or is_silent or has_rate:
                return
            async with anyio.create_task_group() as group:
                for request in load:
                    group.start_soon(send, request)
