"""Send a load, and time it without getting in its way."""

import gc
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from time import perf_counter

import anyio
import numpy as np
from anyio.lowlevel import checkpoint

from ..evidence.latency import Record
from ..prompts.prefill import time_prefill
from ..prompts.sizer import Method
from ..send.sender import Sender
from ..send.substitutes import substituted
from ..send.target import Target
from ..send.tasks import in_background
from ..wire.reply import Problem, Reply
from ..wire.timed import TimedReader
from .bodies import Body, write_bodies
from .workload import Shape, Workload

# Opening streams at one instant would put the client's own queue into their TTFT.
RAMP_S = 0.004
_LAG_TICK_S = 0.01
# Connecting, sending and reading each wait for the event loop, so a TTFT holds its lag many times.
_TURNS_A_REQUEST = 4
# The vectors for a token of input take as much memory as this many streamed tokens.
_WEIGHT_OF_INPUT = 4
_WALL_CLOCK = time.time() - perf_counter()


def record_of(reply: Reply, due: float) -> Record:
    """Make a reply's record. Its TTFT counts from `due`, so a late send is not hidden."""
    is_whole = bool(reply.vectors or reply.ranking)
    times = [reply.ended_at] if is_whole else reply.delta_times
    tokens = reply.output_tokens or len(times)
    failure = failure_of(reply)
    decoded = len(times) > 1 and tokens > 1
    return Record(
        start=round(_WALL_CLOCK + due, 4),
        status=failure.code if failure else "ok",
        ttft_ms=round((times[0] - due) * 1000, 2) if times else None,
        itl_ms=round((times[-1] - times[0]) * 1000 / (tokens - 1), 3) if decoded else None,
        gaps_ms=np.round(np.diff(times) * 1000, 2).tolist(),
        prompt_tokens=reply.prompt_tokens,
        cached_tokens=reply.cached_tokens,
        output_tokens=0 if is_whole else reply.output_tokens,
    )


def failure_of(reply: Reply) -> Problem | None:
    if other := substituted(reply):
        return other
    if reply.ok and reply.streamed and not reply.delta_times:
        return Problem("empty-reply", "the stream ended without a token")
    return reply.failure


class LoadDriver:
    """Sends a load to one serve, and keeps what it has measured however the run ends."""

    def __init__(self, target: Target, workload: Workload) -> None:
        self.target = target
        self.workload = workload
        self.bodies: list[Body] = []
        self.records: list[Record] = []
        self.shapes: list[Shape] = []  # Of the records.
        self.failures: dict[str, str] = {}  # The first message of each code.
        self.replies: list[Reply] = []  # Those that came whole, to be graded after the load.
        self.seconds = self.cpu_seconds = 0.0
        self.done = 0
        output_tokens = sum(shape.output_tokens for shape in workload.shapes)
        if not target.protocol.generates:
            output_tokens = _WEIGHT_OF_INPUT * sum(shape.prompt_tokens for shape in workload.shapes)
        self._reader = TimedReader(target.client, output_tokens)
        self._unread: deque[tuple[Reply, Shape, float]] = deque()
        self._lags: list[float] = []

    @property
    def lag_ms(self) -> float:
        """Return the delay that the client itself adds to a TTFT, at p95."""
        return float(np.quantile(self._lags, 0.95)) * 1000 if self._lags else 0

    @property
    def sized_by(self) -> Method | None:
        return self.bodies[0].sized_by if self.bodies else None

    async def prepare(self) -> None:
        """Build every prompt, and put the shared prefix into the serve's cache."""
        shapes = self.workload.shapes
        await time_prefill(Sender(self.target), max(shape.prompt_tokens for shape in shapes))
        longest = max(shapes, key=lambda shape: shape.shared_tokens)
        primer = replace(
            longest, prompt_tokens=min(longest.prompt_tokens, longest.shared_tokens + 64)
        )
        first, *self.bodies = await write_bodies(
            self.target, [replace(primer, output_tokens=1), *shapes]
        )
        if longest.shared_tokens:
            await self._send(first)

    async def run(self, bodies: Sequence[Body] | None = None) -> None:
        """Send all of the workload, or one stretch of it."""
        bodies = self.bodies if bodies is None else bodies
        async with self._timing() as began, anyio.create_task_group() as group:
            if streams := self.workload.concurrency:
                waiting = iter(bodies)
                for index in range(min(streams, len(bodies))):
                    await _sleep_until(began + index * RAMP_S)
                    group.start_soon(self._stream, waiting)
                return
            for body in bodies:
                due = began + body.shape.due_s - bodies[0].shape.due_s
                await _sleep_until(due)
                group.start_soon(self._measure, body, due)

    async def _stream(self, waiting: Iterator[Body]) -> None:
        for body in waiting:
            await self._measure(body)

    async def _measure(self, body: Body, due: float = math.inf) -> None:
        reply = await self._send(body)
        self.done += 1
        self._unread.append((reply, body.shape, due))
        if not self._reader.defers:
            self._read_replies()

    def _read_replies(self) -> None:
        self._reader.read()
        while self._unread:
            reply, shape, due = self._unread.popleft()
            # The first reply had no count of tokens, so a count here may be of characters.
            if not (self.target.protocol.generates or self.target.identity.template_tokens):
                reply.usage = None
            if failure := failure_of(reply):
                self.failures.setdefault(*failure)
            self.records.append(record_of(reply, min(due, reply.sent_at)))
            self.shapes.append(shape)
            if not failure:
                reply.raw, reply.delta_times, reply.vectors, reply.headers = "", [], [], {}
                self.replies.append(reply)

    async def _send(self, body: Body) -> Reply:
        reply, sender = self.target.prepare(body.request), Sender(self.target)
        await sender.send_timed(self._reader, reply, body.encoded(), body.shape.prompt_tokens)
        return reply

    @asynccontextmanager
    async def _timing(self) -> AsyncIterator[float]:
        # A full collection walks every imported module, and would stall all streams at once.
        gc.freeze()
        began, cpu_before = perf_counter(), time.thread_time()
        try:
            async with in_background(self._watch_lag):
                yield began
        finally:
            self.seconds += perf_counter() - began
            self.cpu_seconds += time.thread_time() - cpu_before
            gc.unfreeze()
            self._read_replies()

    async def _watch_lag(self) -> None:
        while True:
            wake = perf_counter() + _LAG_TICK_S
            await anyio.sleep(_LAG_TICK_S)
            for _ in range(_TURNS_A_REQUEST):
                await checkpoint()
            # One long stall is one wake-up, but it delays everything that falls within it.
            late = max(0, perf_counter() - wake)
            self._lags += [late - tick * _LAG_TICK_S for tick in range(int(late / _LAG_TICK_S) + 1)]


async def _sleep_until(moment: float) -> None:
    await anyio.sleep(max(0, moment - perf_counter()))
