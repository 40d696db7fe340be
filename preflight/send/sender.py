"""The one way to send a request to a model."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import anyio

from ..wire.exchange import Exchange
from ..wire.reply import Problem, Reply
from ..wire.request import Request, Turn
from ..wire.timed import TimedReader
from ..wire.unreachable import UnreachableError
from ..wire.untrusted import Json
from .sample import Sample, Source
from .speed import Work
from .substitutes import CACHED, NO_CACHE, is_litellm_hit, substituted
from .target import FIXED_PROMPT, Target, fresh_prompt
from .tasks import gather, in_background

T = TypeVar("T")
HangUp = Callable[[Reply], bool]
# A listener is entered just before a request is sent, and left however the request ends.
Listener = Callable[[Sample, Target], AbstractContextManager[None]]

_PROBES = 12
_PROBE_GAP_S = 0.1
_PROBING_S = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sender:
    """Sends requests at the serve's pace, waits while the serve shows life, and returns samples."""

    target: Target
    listeners: Sequence[Listener] = ()
    was_planted: Callable[[str], bool] = lambda _: False
    # A router's fallback is a failure, unless the caller judges fallbacks itself.
    accepts_fallback: bool = False

    def via(self, target: Target) -> "Sender":
        """Return a sender with the same listeners, for another API or another endpoint."""
        return replace(self, target=target)

    async def send(
        self,
        request: Request | Reply,
        source: Source | None = None,
        *,
        ours: bool = True,
        hang_up: HangUp | None = None,
    ) -> Sample:
        """Send a request, or a body that the client has prepared. A failure is a sample too."""
        reply = self.target.prepare(request) if isinstance(request, Request) else request
        sample = Sample(reply, source or Source(), ours, self.was_planted)
        async with self.target.pacer.slot():
            with ExitStack() as listening:
                for listener in self.listeners:
                    listening.enter_context(listener(sample, self.target))
                await self._deliver(sample, hang_up)
        return sample

    async def ask(self, request: Request, purpose: str = "") -> Reply:
        return (await self.send(request, Source(purpose))).reply

    async def probe(self) -> Reply:
        """Send the cheapest request that only a working model can answer."""
        return await self.ask(self.target.short_request(fresh_prompt(), max_tokens=1), "probe")

    async def require_life(self) -> None:
        """Raise UnreachableError if the serve is gone, and not if it only fails some requests."""
        give_up = anyio.current_time() + _PROBING_S
        for attempt in range(_PROBES):
            if (failure := (await self.probe()).failure) is None:
                return
            if attempt and anyio.current_time() > give_up:
                break
            await anyio.sleep(_PROBE_GAP_S)
        assert failure
        gone = f"{self.target.tier.base_url} stopped answering: {failure.message}"
        is_dead = failure.code in ("unreachable", "connection-lost", "http-error")
        raise UnreachableError(Problem("serve-died" if is_dead else failure.code, gone))

    async def work_through(
        self, items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int
    ) -> None:
        """Await `work` for every item in order, and slow down if users arrive meanwhile."""
        async with in_background(partial(self.target.pacer.watch, self.target.activity)):
            await gather(map(work, items), at_once)

    async def send_timed(
        self, reader: TimedReader, reply: Reply, content: bytes, prompt_tokens: int
    ) -> None:
        """Send one request of a timed load, which sets its own pace and has its own transport.

        `content` is the request of `reply`, encoded before the clock started.
        """
        exchange = Exchange(reply, content, self.target.client.redact)
        await self.target.watchdog.run(
            reply,
            partial(reader.carry, exchange),
            work=Work(prompt_tokens),
            last_token_at=partial(reader.last_token_at, exchange),
        )

    async def _deliver(self, sample: Sample, hang_up: HangUp | None) -> None:
        target, reply = self.target, sample.reply
        await target.watchdog.run(reply, partial(target.client.send, reply, hang_up=hang_up))
        if reply.api is None:
            reply.failure = reply.failure or substituted(reply)
        elif changes := self._changes_after(reply):
            log.debug("asking again, with other values for %s", ", ".join(changes))
            body = Request(reply.request).with_fields(changes).fields
            sample.reply = target.client.prepare_body(body, reply.api)
            sample.reply.url, sample.reply.client_headers = reply.url, reply.client_headers
            await self._deliver(sample, hang_up)
        elif (substitute := substituted(reply)) is None:
            target.watchdog.speed.note(reply)
        elif substitute.code == CACHED:
            # The fixed prompt may be in any cache, and is no proof of life anyway.
            if reply.asked.turns != [Turn("user", FIXED_PROMPT)]:
                reply.failure = substitute
        elif not self.accepts_fallback:
            reply.failure = substitute

    def _changes_after(self, reply: Reply) -> Json | None:
        """Return the fields that this and all later requests must change, going by the reply."""
        if reworded := self.target.engine.reworded(reply):
            self.target.engine, changes = reworded
            return changes
        if is_litellm_hit(reply) and not NO_CACHE.items() <= reply.request.items():
            self.target.no_cache = NO_CACHE
            return NO_CACHE
        return None
