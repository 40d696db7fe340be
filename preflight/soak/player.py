"""Send the steps of a trace in order, and note the conditions that each request meets."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import perf_counter

import anyio

from ..config.urls import backend_name
from ..evidence.soak import Sizing, Step
from ..send.sender import Sender
from ..send.tasks import in_background
from ..wire.exchange import ABANDONED
from ..wire.reply import Problem, Reply
from ..wire.untrusted import one_line
from .prompts import Prompts, Written
from .symptoms import tokens_in
from .trace import LONG_ANSWER

EVICTED = "on a prefix that was evicted"
ANSWER, BACKEND, LATE = "in an answer of over ", "from the backend ", "after the first "
_CANCELLED_PREFIX, _NEAR_CANCEL = "after a cancel on the same prefix", "just after a cancel"
_MIXED, _ALTERNATING = "with prefills of mixed lengths at once", "while adapters alternate"
_LONG_PREFILL = 512
_BACKEND_HEADERS = (
    *("x-litellm-model-api-base", "x-litellm-model-id", "x-upstream", "x-upstream-addr"),
    *("x-backend", "x-served-by", "x-inference-pod", "x-replica"),
)
_MOST_BACKENDS, _MOST_PREFIXES = 32, 8192
_LONG_AT_ONCE, _LONG_A_ROUND = 3, 6
# A request is stuck if this many were sent after its last sign of life, and were answered.
_OVERTAKEN = 20
_LEAST_PATIENCE_S, _POLL_S = 10.0, 0.5


@dataclass(eq=False)
class Flight:
    step: Step
    written: Written
    reply: Reply
    conditions: set[str] = field(default_factory=set)
    sent_at: float = math.inf
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ended: anyio.Event = field(default_factory=anyio.Event)
    is_stuck: bool = False
    # The serve declined it for load, or for a length that nothing had said was too much.
    is_refused: bool = False

    @property
    def is_long(self) -> bool:
        return self.step.answer_tokens > LONG_ANSWER

    @property
    def heard_at(self) -> float:
        return max([self.sent_at, *self.reply.delta_times[-1:]])

    @property
    def tokens(self) -> int:
        return self.step.tokens + self.step.shared_tokens + self.step.answer_tokens


@dataclass
class _Prefix:
    # The total of fresh tokens when it was last used, and its length if that request was answered.
    used_at: int
    tokens: int = 0
    was_cancelled: bool = False


class Player:
    def __init__(
        self, sender: Sender, prompts: Prompts, sizing: Sizing, on_end: Callable[[Flight], None]
    ) -> None:
        self.sent = self.cancels = self.new_tokens = 0
        self.evictions: int | None = None
        self.preemptions: int | None = None
        # Setting this ends the round early.
        self.should_stop = False
        self._sender, self._target = sender, sender.target
        self._prompts, self._sizing, self._on_end = prompts, sizing, on_end
        self._flights: dict[int, Flight] = {}
        self._prefixes: OrderedDict[int, _Prefix] = OrderedDict()
        self._backends: set[str] = set()
        self._answered: deque[float] = deque([-math.inf] * _OVERTAKEN, _OVERTAKEN)
        self._changed = anyio.Event()
        self._slowest_s = 0.0
        self._cancelled_at = self._preempted_at = -math.inf
        self._may_be_dead = self._is_backing_off = False
        self._least_hit = math.inf
        self._long_left = 0

    async def play(self, steps: Iterable[Step], seconds: float = math.inf) -> None:
        """Play until the steps or the seconds run out. Raise UnreachableError if the serve dies."""
        until = perf_counter() + seconds
        self.should_stop, self._long_left = False, _LONG_A_ROUND
        async with in_background(self._watch_preemptions), anyio.create_task_group() as group:
            for step in steps:
                while not self._has_room(step) and not self._is_over(until):
                    await self._wait(seconds)
                if self._is_over(until):
                    break
                if (
                    step.answer_tokens > LONG_ANSWER
                    and seconds < math.inf
                    and not self._takes_long()
                ):
                    continue
                await self._check_life()
                await anyio.sleep(step.pause_s)
                written = self._prompts.write(step)
                flight = Flight(step, written, self._target.prepare(written.request))
                self._flights[step.id] = flight
                group.start_soon(self._fly, flight)
            await self._drain(until)
        await self._check_life()

    def _is_over(self, until: float) -> bool:
        return self.should_stop or perf_counter() >= until

    def _has_room(self, step: Step) -> bool:
        """Long answers and overdue requests take no room, or they would hold the trace up."""
        overdue = perf_counter() - max(_LEAST_PATIENCE_S / 5, 3 * self._slowest_s)
        live = [f for f in self._flights.values() if f.heard_at > overdue and not f.is_long]
        short = sum(flight.step.task in ("recall", "prose") for flight in live)
        width = self._sizing.width
        return short < step.width and len(live) < width and len(self._flights) < 2 * width + 8

    def _takes_long(self) -> bool:
        """Long answers may hold half of the pool, and half of the requests that we may send."""
        pool, most = self._sizing.pool_tokens or math.inf, self._target.tier.max_concurrency
        fitting = min(_LONG_AT_ONCE, pool / 2 / self._sizing.longest_answer, (most or math.inf) / 2)
        running = [flight for flight in self._flights.values() if flight.is_long]
        # One more starts only after the serve has shown that it answers others beside the last.
        is_blocking = any(flight.sent_at > max(self._answered) for flight in running)
        if not self._long_left or is_blocking or len(running) >= max(1, int(fitting)):
            return False
        self._long_left -= 1
        return True

    async def _wait(self, round_s: float = math.inf) -> None:
        with anyio.move_on_after(_POLL_S):
            await self._changed.wait()
        # On a serve with few slots, a long answer would keep every other request waiting.
        starved_since = perf_counter() - max(round_s / 5, 2 * self._slowest_s)
        for flight in self._flights.values():
            if flight.is_long and max(self._answered) < flight.sent_at < starved_since:
                self._long_left = 0
                flight.scope.cancel()

    async def _drain(self, until: float) -> None:
        """Cancel what is under way when the time is up, and wait only for what seems stuck."""
        idle_since = perf_counter()
        while flights := [*self._flights.values()]:
            moving = [flight for flight in flights if not self._seems_stuck(flight)]
            if self._is_over(until):
                for flight in moving:
                    flight.scope.cancel()
            if moving:
                idle_since = perf_counter()
            elif perf_counter() - idle_since > max(map(self._patience_s, flights)):
                for flight in flights:
                    flight.is_stuck = True
                    flight.scope.cancel()
            await self._wait()

    def _is_overdue(self, flight: Flight) -> bool:
        return perf_counter() - flight.heard_at > self._patience_s(flight)

    def _seems_stuck(self, flight: Flight) -> bool:
        is_silent_by_design = flight.is_long and not flight.reply.streamed
        return flight.heard_at < min(self._answered) and not is_silent_by_design

    def _patience_s(self, flight: Flight) -> float:
        unheard = 0 if flight.reply.streamed else flight.reply.asked.max_tokens or 0
        decoding_s = self._target.watchdog.speed.decode_s(unheard)
        return max(_LEAST_PATIENCE_S, 2 * self._slowest_s, 2 * decoding_s)

    async def _check_life(self) -> None:
        if self._is_backing_off:
            self._is_backing_off = False
            await anyio.sleep(_POLL_S)
        if self._may_be_dead:
            self._may_be_dead = False
            await self._sender.require_life()

    async def _fly(self, flight: Flight) -> None:
        step = flight.step

        def hang_up(reply: Reply) -> bool:
            return len(reply.delta_times) >= (step.cancel_at_token or math.inf)

        try:
            with flight.scope:
                earlier = self._flights.get(min(step.after or 0, step.id - 1))
                while earlier and not earlier.ended.is_set() and not self._is_overdue(earlier):
                    with anyio.move_on_after(_POLL_S):
                        await earlier.ended.wait()
                self._note_start(flight)
                if step.cancel_in_prefill is not None:
                    wait_s = max(0.005, step.cancel_in_prefill * self._prefill_s(step))
                    flight.scope.deadline = anyio.current_time() + wait_s
                flight.reply = (await self._sender.send(flight.reply, hang_up=hang_up)).reply
        finally:
            self._flights.pop(step.id, None)
            if flight.sent_at < math.inf:
                self._note_end(flight)
                self._on_end(flight)
            flight.ended.set()
            self._changed.set()
            self._changed = anyio.Event()

    def _note_start(self, flight: Flight) -> None:
        step, met, pool = flight.step, flight.conditions, self._sizing.pool_tokens
        flight.sent_at = perf_counter()
        self.sent += 1
        self.new_tokens += step.new_tokens
        met.update(step.conditions)
        met.update(f"{LATE}{n:,} requests" for n in _doubling(64, self.sent - 1))
        met.add("in a stream" if flight.reply.streamed else "in an unstreamed reply")
        own = self._prefixes.get(step.conversation)
        holds = {
            "in a later turn": step.turn,
            "on a shared prefix": step.family is not None,
            "with logprobs": flight.reply.asked.wants_logprobs,
            f"on the adapter {step.adapter}": step.adapter,
            _NEAR_CANCEL: self.sent - self._cancelled_at <= 3,
            EVICTED: own and pool and self.new_tokens - own.used_at >= pool,
            "after the KV pool had filled": pool and self.new_tokens >= pool,
        }
        met.update(condition for condition, value in holds.items() if value)
        others = [other for other in self._flights.values() if other.sent_at < math.inf]
        crowd = {f"with {n} or more requests at once" for n in _doubling(2, len(others))}
        if pool and sum(other.tokens for other in others) >= 0.9 * pool:
            crowd.add("while requests overfilled the KV pool")
            # Engines preempt the youngest request first.
            met.add("in a request that overfilled the KV pool")
        for other in others:
            other.conditions |= crowd
            if other is not flight and self._is_prefilling(other):
                _note_prefills(flight, other)

    def _is_prefilling(self, flight: Flight) -> bool:
        if flight.reply.streamed or flight.step.task in ("recall", "prose"):
            return not flight.reply.delta_times
        # An unstreamed answer does not show its start, and this one is mostly decoding.
        return perf_counter() - flight.sent_at < 2 * self._prefill_s(flight.step)

    def _prefill_s(self, step: Step) -> float:
        # Even a short prompt takes the serve's overhead.
        return max(step.new_tokens, 200) / self._sizing.prompt_tokens_a_second

    def _note_end(self, flight: Flight) -> None:
        step, reply, met = flight.step, flight.reply, flight.conditions
        keys = [key for key in (step.conversation, step.family) if key is not None]
        if any(key in self._prefixes and self._prefixes[key].was_cancelled for key in keys):
            met.add(_CANCELLED_PREFIX)
        self._note_reply(flight)
        if flight.is_stuck:
            seen = f"nothing came for {perf_counter() - flight.heard_at:.0f} s"
            reply.failure = Problem("timeout", f"{seen}, while later requests were answered")
        elif not reply.ended_at:
            reply.failure = ABANDONED
        if was_cancelled := reply.failure == ABANDONED:
            self.cancels += 1
            self._cancelled_at = self.sent
            for other in self._flights.values():
                if other.sent_at < math.inf and not other.is_long:
                    other.conditions.add(_NEAR_CANCEL)
        elif reply.failure:
            flight.is_refused = self._is_refusal(reply)
            self._is_backing_off |= flight.is_refused
            self._may_be_dead |= not flight.is_refused
        else:
            self._answered.append(flight.sent_at)
            self._slowest_s = max(self._slowest_s, 0 if flight.is_long else reply.seconds)
            # A model may end a count early, and then that was no long answer.
            self._long_left += flight.is_long and tokens_in(reply) < LONG_ANSWER
            self._target.watchdog.forget_abandoned()
        for key in keys:
            was = self._prefixes.pop(key, _Prefix(0))
            tokens = reply.prompt_tokens or 0
            self._prefixes[key] = _Prefix(
                self.new_tokens, tokens, was.was_cancelled or was_cancelled
            )
        while len(self._prefixes) > _MOST_PREFIXES:
            self._prefixes.popitem(last=False)

    def _note_reply(self, flight: Flight) -> None:
        reply, met = flight.reply, flight.conditions
        # An error has no usage, and must not seem to go with short prompts.
        length = reply.prompt_tokens or flight.step.tokens + flight.step.shared_tokens
        met.update(f"with a prompt of over {n:,} tokens" for n in _doubling(512, length - 1))
        if flight.step.task in ("count", "ramble"):
            answer = tokens_in(reply) - 1
            met.update(f"{ANSWER}{n:,} tokens" for n in _doubling(LONG_ANSWER, answer))
        if not reply.prompt_tokens and flight.step.exact and flight.step.family is None:
            length = 0 if flight.step.turn else length + self._sizing.fixed_tokens
        elif not reply.prompt_tokens:
            length = 0
        for block in (
            {16, 32, 64, 128, 256, max(16, self._sizing.block_tokens or 0)} if length else ()
        ):
            if side := {0: "at", 1: "one token past", block - 1: "one token before"}.get(
                length % block
            ):
                met.add(f"with a prompt that ends {side} the edge of a {block}-token block")
        if self._preempted_at > flight.sent_at:
            met.add("while the serve was preempting")
        if backend := next(filter(None, map(reply.headers.get, _BACKEND_HEADERS)), None):
            backend = one_line(backend_name(backend) if "/" in backend else backend, 100)
            if len(self._backends) < _MOST_BACKENDS:
                self._backends.add(backend)
            met.update([BACKEND + backend] * (backend in self._backends))
        if (cached := reply.cached_tokens) is not None or (reply.ok and self._least_hit < math.inf):
            self._note_cache(flight, cached or 0)

    def _note_cache(self, flight: Flight, cached: int) -> None:
        if 2 * cached > (flight.reply.prompt_tokens or 0):
            flight.conditions.add("on a cached prefix")
            self._least_hit = min(cached, self._least_hit)
        self.evictions = self.evictions or 0
        own, pool = self._prefixes.get(flight.step.conversation), self._sizing.pool_tokens or 16_384
        # A miss soon after the last use may be another replica, or a prefix shorter than a block.
        is_old = own and self.new_tokens - own.used_at >= pool / 2
        if own and is_old and max(4 * cached, 2 * self._least_hit) < own.tokens:
            flight.conditions.add(EVICTED)
            self.evictions += 1

    def _is_refusal(self, reply: Reply) -> bool:
        if reply.status in (400, 413, 422):
            return self._target.identity.context_limit is None and bool(self._answered[-1] > 0)
        return reply.failure is not None and reply.failure.code == "rate-limited"

    async def _watch_preemptions(self) -> None:
        before = (await self._target.activity()).preemptions
        while before is not None:
            await anyio.sleep(_POLL_S)
            now = (await self._target.activity()).preemptions or before
            self.preemptions = (self.preemptions or 0) + round(max(0, now - before))
            if now > before:
                self._preempted_at = perf_counter()
            before = now


def _note_prefills(new: Flight, other: Flight) -> None:
    """Either request may be the one that suffers, so each role is a condition of its own."""
    for flight, beside, when in ((new, other, "during"), (other, new, "at the start of")):
        own, theirs = flight.step.new_tokens, beside.step.new_tokens
        alternates = flight.step.adapter != beside.step.adapter
        holds = {
            _MIXED: max(own, theirs) >= max(_LONG_PREFILL, 4 * min(own, theirs)),
            f"{_MIXED}, {when} a longer one": theirs >= max(_LONG_PREFILL, 4 * own),
            _ALTERNATING: alternates,
            f"{_ALTERNATING}, {when} a long prefill": alternates and theirs >= _LONG_PREFILL,
        }
        flight.conditions.update(condition for condition, value in holds.items() if value)


def _doubling(least: int, most: int) -> list[int]:
    return [least << power for power in range((max(0, most) // least).bit_length())]
