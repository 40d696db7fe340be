"""Resend a failure's requests, alone and under the original load, to see if it is still there."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import cycle

from ..send.tasks import gather
from ..wire.untrusted import dumps
from .resending import Resender, Try
from .stored import StoredFailure, StoredRequest, StoredRun, most_at_once

FEWEST_TRIES, TRIES_FOR_A_RATE, MOST_TRIES = 3, 20, 60
# The repeats of one failure may send this much, which is about 400,000 tokens.
MOST_BYTES = 1_600_000
_LOAD_ROUNDS = 5
# These are the accepted chance of missing a fault that is still there, and its normal quantile.
_RISK, _Z = 0.05, 1.96

Tried = tuple[StoredRequest, Try]


@dataclass
class Attempts:
    sign: str | None
    alone: list[Tried] = field(default_factory=list)
    loaded: list[Tried] = field(default_factory=list)
    at_once: int | None = None
    # Every request that the failure rests on has been sent.
    is_whole: bool = False

    @property
    def tried(self) -> list[Tried]:
        return [*self.alone, *self.loaded]

    @property
    def counted(self) -> list[Tried]:
        """Return the tries that give the failure's rate."""
        return self.loaded or self.alone

    def showing(self, tried: list[Tried]) -> list[Tried]:
        return [(request, one) for request, one in tried if self.sign in one.faults]


class SampleReplayer:
    """Failures often share requests, so each reply is kept and counts for all of them."""

    def __init__(self, resender: Resender, stored: StoredRun) -> None:
        self._resender = resender
        self._stored = stored
        self._alone = defaultdict[StoredRequest, list[Try]](list)
        self._loaded = defaultdict[StoredRequest, list[Try]](list)

    async def replay(self, failure: StoredFailure) -> Attempts:
        requests = self._sendable(failure.requests)
        tally = Attempts(failure.sign)
        if not requests:
            return tally
        needs_load = failure.sign is not None and not self._stored.failed_alone(failure)
        to_clear = self._tries_to_clear(failure)
        await self._send_alone(requests, tally, FEWEST_TRIES if needs_load else to_clear)
        tally.is_whole = all(self._alone[request] for request in failure.requests)
        if needs_load and not any(one.faults for _, one in tally.alone):
            await self._send_under_load(failure, requests, tally)
            is_there = tally.showing(tally.loaded)
            # Send enough to show that the fault needs load, or else that it is gone.
            enough = min(to_clear, TRIES_FOR_A_RATE) if is_there else to_clear
            await self._send_alone(requests, tally, enough)
        if tally.showing(tally.alone):
            tally.loaded, tally.at_once = [], None
        return tally

    def _sendable(self, requests: list[StoredRequest]) -> list[StoredRequest]:
        return [request for request in requests if self._resender.can_send(request.probe)]

    async def _send_alone(
        self, requests: list[StoredRequest], tally: Attempts, to_clear: int
    ) -> None:
        tally.alone = [(stored, one) for stored in requests for one in self._alone[stored]]
        affordable = MOST_BYTES // max(len(dumps(stored.probe.body)) for stored in requests)
        for request in cycle(sorted(requests, key=lambda stored: len(self._alone[stored]))):
            tries, failed = len(tally.alone), len(tally.showing(tally.alone))
            if any(one.reply.status is None for _, one in tally.alone):
                return  # Each further try might wait just as long for nothing.
            if failed == tries or (not failed and any(one.faults for _, one in tally.alone)):
                wanted = FEWEST_TRIES
            else:
                wanted = min(TRIES_FOR_A_RATE if failed else to_clear, affordable)
            if self._alone[request] and (not tally.sign or tries >= max(wanted, FEWEST_TRIES)):
                return
            one = await self._resender.send(request.probe, "replay", request.observation.sample)
            self._alone[request].append(one)
            tally.alone.append((request, one))

    def _tries_to_clear(self, failure: StoredFailure) -> int:
        """Return how many tries would reproduce the fault at its lowest plausible rate."""
        own = [seen for seen in self._stored.run.observations if seen.check == failure.result.name]
        failed = len(failure.requests)
        total = max(failed, sum(not seen.alone for seen in own))
        # The rate is the lower end of Wilson's interval.
        spread = _Z * math.sqrt(failed * (total - failed) / total + _Z**2 / 4)
        rate = (failed + _Z**2 / 2 - spread) / (total + _Z**2)
        return min(MOST_TRIES, tries_to_see(rate))

    async def _send_under_load(
        self, failure: StoredFailure, requests: list[StoredRequest], tally: Attempts
    ) -> None:
        around = self._stored.load_around(requests)
        load = self._sendable(around)
        tally.is_whole &= len(load) == len(around)
        if (at_once := most_at_once(load)) == 1:
            return
        tally.at_once = at_once
        # Under load, a different request may fail each time.
        peers = [
            request
            for request in load
            if request in requests
            or (
                (failure.stands_alone and request.observation.check == failure.result.name)
                and not request.faults
            )
        ]

        async def send(request: StoredRequest) -> None:
            one = await self._resender.send(request.probe, "load", request.observation.sample)
            self._loaded[request].append(one)

        while True:
            tally.loaded = [(request, one) for request in peers for one in self._loaded[request]]
            rounds = min(len(self._loaded[request]) for request in requests)
            is_silent = any(one.reply.status is None for _, one in tally.loaded)
            has_rate = len(tally.loaded) >= _LOAD_ROUNDS and tally.showing(tally.loaded)
            if rounds >= _LOAD_ROUNDS or is_silent or has_rate:
                return
            await gather(map(send, load), at_once)


def tries_to_see(rate: float) -> int:
    """Return how many tries are all but sure to show a fault that comes at this rate."""
    return 1 if rate == 1 else math.ceil(math.log(_RISK) / math.log(1 - rate))
