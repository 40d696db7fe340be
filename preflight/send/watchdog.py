"""Deadlines that follow progress: a slow serve is waited for, and a dead one is not.

All requests to one serve share a clock, since any of them may be waiting behind another. A token
on one of them, or a move of the engine's counters, winds it back.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

import anyio

from ..config.units import spoken_duration
from ..wire.metrics import Activity
from ..wire.reply import Problem, Reply
from .speed import Speed, Work, distinct_prompts

# No serve is called dead sooner than this, however quick it was.
LEAST_SILENCE_S = 90.0
# Ollama loads its model on the first request.
FIRST_REPLY_S = 150.0
# During this last part of a silence, a tiny request tests the serve.
PROBE_S = 30.0
POLL_S = 5.0
# A serve that answers the tiny request gets this long for each prompt token, on top.
_PASSED_OVER_S_A_TOKEN = 0.01
# Abandoned work runs deeper, and under more load, than the quickest reply that timed it.
_ABANDONED_SLACK = 3

log = logging.getLogger(__name__)


@dataclass(eq=False)
class PendingRequest:
    reply: Reply
    work: Work
    last_token_at: Callable[[], float]
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    verdict: Problem | None = None


class Watchdog:
    """With a `timeout`, only the timeout ends a request, and signs of life just explain why."""

    def __init__(
        self,
        timeout: float | None,
        activity: Callable[[], Awaitable[Activity]],
        probe: Callable[[], Awaitable[Reply]],
    ) -> None:
        self.speed = Speed()
        # This is set while the oldest request is the one that measures the speed.
        self.is_timing = False
        self._timeout = timeout
        self._activity = activity
        self._probe = probe
        self._pending: dict[PendingRequest, None] = {}
        self._asides: set[anyio.CancelScope] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._counters = Activity()
        self._death: Problem | None = None
        self._gave_up = False
        # An engine may go on with requests whose clients have left.
        self._abandoned_until = -math.inf
        # When the present requests began, and when each sign of life was last seen.
        self._began_at = self._answered_at = self._counted_at = self._probed_at = -math.inf

    async def run(
        self,
        reply: Reply,
        send: Callable[[], Awaitable[None]],
        *,
        work: Work | None = None,
        last_token_at: Callable[[], float] | None = None,
    ) -> None:
        """Await `send()`, which fills `reply` in, for as long as there is reason to."""
        if self._death:
            reply.sent_at = reply.ended_at = perf_counter()
            reply.failure = self._death
            return
        last_token_at = last_token_at or (lambda: max(reply.delta_times[-1:], default=0))
        pending = PendingRequest(reply, work or Work.of(reply.asked), last_token_at)
        if self._timeout:
            pending.scope.deadline = anyio.current_time() + self._timeout
        self._add(pending)
        try:
            with pending.scope:
                await send()
        finally:
            self._remove(pending)
            if (
                reply.failure
                and reply.failure.code == "abandoned"
                and not pending.scope.cancel_called
            ):
                writing = _ABANDONED_SLACK * self.speed.decode_s(reply.asked.max_tokens or 0)
                self._abandoned_until = max(self._abandoned_until, perf_counter()) + writing
        if pending.scope.cancelled_caught:
            reply.failure = pending.verdict or self._timed_out(pending)
            self._gave_up = True
        elif reply.ok:
            self._answered_at = perf_counter()

    def forget_abandoned(self) -> None:
        """Stop allowing for abandoned work. A load of many cancels would add up to hours of it."""
        self._abandoned_until = -math.inf

    @contextmanager
    def while_alive(self) -> Iterator[None]:
        """Cancel the enclosed call as soon as the serve is declared dead."""
        with anyio.CancelScope() as scope:
            if self._death:
                scope.cancel()
            self._asides.add(scope)
            try:
                yield
            finally:
                self._asides.remove(scope)

    @property
    def prompts(self) -> list[int]:
        """Return the lengths of the prompts that are in flight."""
        return distinct_prompts([other.work for other in list(self._pending)])

    def describe(self) -> str | None:
        """Say how long the serve has been silent, once that is worth showing."""
        silence = perf_counter() - max(self._progress_at(), self._counted_at, self._probed_at)
        if self._timeout or not self._pending or silence < PROBE_S:
            return None
        allowed = spoken_duration(self._allowed_silence())
        return f"no sign of life for {spoken_duration(silence)}, of {allowed} allowed"

    def _add(self, pending: PendingRequest) -> None:
        if not self._pending:
            self._began_at = perf_counter()
            self._watcher = asyncio.create_task(self._watch())
        self._pending[pending] = None

    def _remove(self, pending: PendingRequest) -> None:
        del self._pending[pending]
        if not self._pending and self._watcher:
            self._watcher.cancel()

    async def _watch(self) -> None:
        poll = min(POLL_S, (self._timeout or math.inf) / 8)
        while True:
            await anyio.sleep(poll)
            if perf_counter() - self._progress_at() >= poll:
                await self._read_counters()
                if not self._timeout:
                    await self._judge_silence()

    def _progress_at(self) -> float:
        tokens = (other.last_token_at() for other in list(self._pending))
        return max(self._began_at, self._answered_at, *tokens)

    async def _read_counters(self) -> None:
        # llama.cpp answers this only between two batches, so a missing answer means nothing.
        now = await self._activity()
        if any(count is not None for count in now.work_done):
            if now.work_done != self._counters.work_done and self._counters != Activity():
                self._counted_at = perf_counter()
            self._counters = now

    async def _judge_silence(self) -> None:
        allowed = self._allowed_silence()
        if perf_counter() - max(self._progress_at(), self._probed_at) < allowed - PROBE_S:
            return
        began = perf_counter()
        with anyio.move_on_after(PROBE_S):
            probe = await self._probe()
            if probe.failure is None or probe.failure.code == "rate-limited":
                self._probed_at = perf_counter()
                self._judge_passed_over(allowed)
                return
            await anyio.sleep_forever()  # A refusal is no reason to judge sooner.
        # The request is probably queued, and sending more would only lengthen the queue.
        while self._progress_at() < began:
            silence = perf_counter() - max(self._progress_at(), self._counted_at, self._probed_at)
            if silence >= self._allowed_silence() - POLL_S / 2:
                self._declare_dead(silence)
                return
            await anyio.sleep(POLL_S)
            await self._read_counters()

    def _allowed_silence(self) -> float:
        """Return how long the work in progress could keep this serve silent."""
        if not self.speed.timed_tokens:
            return FIRST_REPLY_S
        works = [other.work for other in list(self._pending)][: 1 if self.is_timing else None]
        needed = self.speed.longest_silence(works, counts_steps=self._counters.steps is not None)
        return max(LEAST_SILENCE_S, needed) + max(0, self._abandoned_until - self._progress_at())

    def _judge_passed_over(self, allowed: float) -> None:
        waited = perf_counter() - self._progress_at()
        if waited < 2 * allowed + sum(self.prompts) * _PASSED_OVER_S_A_TOKEN:
            return
        seen = f"nothing came for {spoken_duration(waited)}"
        if (self._counters.requests or 0) > len(self._pending):
            self._end_all(Problem("queue-timeout", f"{seen}, while the serve had other users"))
        else:
            self._end_all(Problem("timeout", f"{seen}, while shorter requests were answered"))

    def _declare_dead(self, silence: float) -> None:
        counters = ", its counters stood still" if self._counters != Activity() else ""
        seen = f"no token came for {spoken_duration(silence)}{counters}, and a tiny request "
        code = "serve-died" if self.speed.timed_tokens else "timeout"
        self._death = Problem(code, seen + "got no answer")
        self._end_all(self._death)
        for scope in self._asides:
            scope.cancel()

    def _end_all(self, verdict: Problem) -> None:
        log.debug("giving up on %d requests: %s: %s", len(self._pending), *verdict)
        for other in self._pending:
            other.verdict = verdict
            other.scope.cancel()

    def _timed_out(self, pending: PendingRequest) -> Problem:
        reply, times = pending.reply, pending.reply.delta_times
        waited, halfway = f"{reply.seconds:.3g} s", reply.sent_at + reply.seconds / 2
        others_at = max([self._answered_at, *(other.last_token_at() for other in self._pending)])
        # If the request was alone, it is what moved the counters.
        if self._pending or self._gave_up:
            others_at = max(others_at, self._counted_at)
        flowed = times and times[0] < halfway < times[-1]
        if others_at > halfway and not flowed:
            return Problem("queue-timeout", f"not done in {waited}, while the serve did other work")
        if pending.last_token_at():
            return Problem("timeout", f"the reply had begun, and had not ended after {waited}")
        return Problem("timeout", f"no reply in {waited}, and the serve answered nothing else")
