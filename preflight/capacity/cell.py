"""Measure one cell of the grid: sessions of one depth, all at once, cold and then warm."""

import secrets
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

import anyio
import orjson

from ..evidence.capacity import Cell, SessionRecord
from ..evidence.capacity import Turn as TurnTimings
from ..evidence.codes import depth_of, finding
from ..evidence.document import Finding, verdict_of
from ..grade.rule import PLANTED_NUMBER
from ..latency.load import RAMP_S, failure_of, record_of
from ..latency.records import Records
from ..latency.summary import limits_exceeded, percentiles
from ..prompts.plant import Needles, Plant
from ..prompts.sizer import PromptSizer, Sized
from ..send.sender import Sender
from ..send.target import Target
from ..send.tasks import in_background
from ..wire.reply import Problem, Reply
from ..wire.request import Request, Turn
from ..wire.timed import TimedReader
from ..wire.untrusted import excerpt
from . import overlap

TurnName = Literal["cold", "warm"]
FOLLOW_UP_TOKENS = 64
_GAUGE_POLL_S = 0.05
_SHALLOWEST = 0.9
# The catalogue's fixes for these name keys of a tier that a grid does not use.
_FIXES = {
    "context-too-small": "Give the serve a larger window, or lower --depths.",
    "context-truncated": "Give the serve a larger window, or lower --depths.",
    "rate-limited": "Measure the serve's own URL, or use a key with a higher limit.",
}
_MISSED_AMONG_OTHERS = (
    "If one session alone is right at this depth, suspect batching: run the checks `isolation` and"
    " `cache`, and then `soak`. Otherwise the model is near its limit, so lower --depths."
)


@dataclass
class _Session:
    prompt: Sized
    asks: dict[TurnName, Needles]
    replies: dict[TurnName, Reply] = field(default_factory=dict)

    def record(self, number: int, turn: TurnName, *, right: bool) -> SessionRecord:
        reply = self.replies[turn]
        return SessionRecord(
            **record_of(reply, reply.sent_at).model_dump(),
            session=number,
            turn=turn,
            right=right,
            expected=list(self.asks[turn].numbers.values()),
            reply_excerpt=excerpt(reply.text),
        )


class CellRun:
    """Runs one cell. Its `depth` covers a session's prompt, both answers and the follow-up."""

    def __init__(self, target: Target, sizer: PromptSizer, cell: Cell, seed: int) -> None:
        self._target = target
        self._sizer = sizer
        self._cell = cell
        # The prose is fresh even for a repeated seed, or the cold turn would be cached.
        self._plant = Plant(
            f"{seed}:{cell.depth}:{cell.concurrency}", filler_seed=secrets.token_hex(8)
        )
        tier = target.tier
        self._cap = tier.answer_tokens + target.thinking_room(cell.depth // 8)
        # Deeper sessions start further apart, so each must hold its place for longer.
        self._warm_cap = max(self._cap, cell.depth // 100)
        self._prompt_tokens = cell.depth - tier.answer_tokens - self._warm_cap - FOLLOW_UP_TOKENS
        self._sessions: list[_Session] = []
        self._most_running = 0
        self._saw_queue = False

    def describe(self) -> str:
        replies = [reply for session in self._sessions for reply in session.replies.values()]
        done = sum(reply.ended_at > 0 for reply in replies)
        return f"{self._cell.name}: {done} of {2 * self._cell.concurrency} requests done"

    async def run(self) -> None:
        for _ in range(self._cell.concurrency):
            self._sessions.append(await self._write_session())
        before = await self._target.activity()
        # With other users on the serve, its gauge would count them as ours.
        async with in_background(self._watch_gauge) if before.requests == 0 else nullcontext():
            await self._turn("cold")
            if all(reply.ok for reply in self._replies("cold")):
                await self._turn("warm")
        after = await self._target.activity()
        if before.preemptions is not None and after.preemptions is not None:
            self._cell.preemptions = max(0, round(after.preemptions - before.preemptions))
        self._grade()

    async def _write_session(self) -> _Session:
        """The warm turn asks for a needle that the cold answer did not repeat."""
        needles = self._plant.needles(self._target.tier.needles)
        *first, last = needles.numbers.items()
        cold, warm = Needles(dict(first or [last])), Needles(dict([last]))
        prompt = await self._sizer.fit(
            self._plant.filler(),
            self._prompt_tokens,
            lambda prose: f"{needles.hidden_in(prose)}\n\n{cold.question()}",
            lambda text: self._target.request([Turn("user", text).message], stream=False),
        )
        return _Session(prompt, {"cold": cold, "warm": warm})

    def _request(self, session: _Session, turn: TurnName) -> Request:
        target, messages = self._target, [Turn("user", session.prompt.text).message]
        if turn == "cold":
            return target.request(messages, stream=True, fields={"max_tokens": self._cap})
        # A warm reply runs long, so that sessions which all fit are seen decoding together.
        hold = {} if target.thinks else target.engine.run_to_cap
        more = "" if hold or target.thinks else " After it, count from 1 to 40."
        messages.append(Turn("assistant", session.replies["cold"].text).message)
        messages.append(Turn("user", session.asks["warm"].question() + more).message)
        return target.request(messages, stream=True, fields={"max_tokens": self._warm_cap} | hold)

    async def _turn(self, turn: TurnName) -> None:
        cell, target = self._cell, self._target
        reader = TimedReader(target.client, self._warm_cap * cell.concurrency)
        for session in self._sessions:
            session.replies[turn] = target.prepare(self._request(session, turn))
        ready = [(reply, orjson.dumps(reply.request)) for reply in self._replies(turn)]
        async with anyio.create_task_group() as group:
            for reply, content in ready:
                group.start_soon(Sender(target).send_timed, reader, reply, content, cell.depth)
                await anyio.sleep(RAMP_S)
        reader.read()

    async def _watch_gauge(self) -> None:
        while True:
            await anyio.sleep(_GAUGE_POLL_S)
            activity = await self._target.activity()
            self._most_running = max(self._most_running, round(activity.running or 0))
            self._saw_queue |= bool(activity.queued)

    def _replies(self, turn: TurnName) -> list[Reply]:
        return [session.replies[turn] for session in self._sessions if turn in session.replies]

    def _grade(self) -> None:
        cell, problems = self._cell, dict[str, str]()
        for number, session in enumerate(self._sessions, start=1):
            wrong = {turn: self._problem(session, turn) for turn in session.replies}
            cell.right += wrong == {"cold": None, "warm": None}
            for turn, problem in wrong.items():
                cell.records.append(session.record(number, turn, right=problem is None))
                if problem and problem.code not in problems:
                    problems[problem.code] = f"session {number}, {turn}: {problem.message}"
        cell.errors = sum(record.status != "ok" for record in cell.records)
        cell.cold, cell.warm = (_timings(cell, turn) for turn in ("cold", "warm"))
        self._note_overlap()
        found = [self._finding(*problem) for problem in problems.items()]
        cell.findings = sorted([*found, *self._crowding(), *self._slowness()], key=depth_of)
        cell.kind, cell.verdict = "measured", verdict_of(cell.findings)

    def _problem(self, session: _Session, turn: TurnName) -> Problem | None:
        reply, prompt = session.replies[turn], session.prompt
        if failure := failure_of(reply):
            return failure
        if prompt.was_cut(reply):
            cut = f"the serve counted {reply.prompt_tokens:,} of {prompt.tokens:,} prompt tokens"
            return Problem("context-truncated", cut)
        for number in set(PLANTED_NUMBER.findall(reply.text)) & self._plant.numbers:
            if number not in prompt.text:
                return Problem("cross-request-leak", f"{number} is another session's: {reply}")
        if missing := session.asks[turn].missing_from(reply.text):
            if reply.finish_reason == "length" and not reply.text:
                return Problem("budget-exhausted", f"all {self._cap:,} tokens went to reasoning")
            return Problem("needle-missed", f"expected {', '.join(missing)}, got {reply}")
        counted = reply.prompt_tokens or (prompt.tokens if prompt.method else 0)
        if counted < _SHALLOWEST * self._prompt_tokens:
            seen = f"{counted or 'no'} tokens were counted, of {self._prompt_tokens:,} wanted"
            return Problem("depth-unproven", seen)
        return None

    def _note_overlap(self) -> None:
        cell, cold, warm = self._cell, self._replies("cold"), self._replies("warm")
        seen = max(self._most_running, *map(overlap.decoding_at_once, (cold, warm)))
        if not cell.errors and not self._most_running and overlap.ended_in_one_wave(cold):
            seen = cell.concurrency
        cell.at_once = min(seen, cell.concurrency)
        if cell.at_once == cell.concurrency:
            cell.overlapped = True
            return
        # A queue in a router is one that the serve's gauge does not show.
        is_telling = not self._most_running or overlap.were_long_in_flight(warm)
        if self._saw_queue or (is_telling and overlap.took_time(warm)):
            cell.overlapped = None if cell.errors else False

    def _crowding(self) -> Iterator[Finding]:
        cell = self._cell
        if not cell.overlapped and not cell.errors:
            code = "overlap-unproven" if cell.overlapped is None else "sessions-queued"
            yield self._finding(code, f"at most {cell.at_once} were seen running at once")
        if cell.preemptions:
            yield self._finding("sessions-preempted", f"{cell.preemptions} preemptions")

    def _slowness(self) -> Iterator[Finding]:
        """Hold the warm turn, a conversation that goes on, to the tier's latency limits.

        The cold turn only warns: it has every session's whole prompt arrive at one instant.
        """
        cell, limits = self._cell, self._target.tier.latency.limits
        for turn in ("warm", "cold"):
            records = [r for r in cell.records if r.turn == turn and r.status == "ok"]
            if not (limits and records):
                continue
            values = percentiles(Records.of(records), limits)
            if over := limits_exceeded(values, limits):
                seen = f"{cell.name}: in the {turn} turn, {'; '.join(over)}"
                yield finding("sessions-slow", seen, effect="warns" if turn == "cold" else None)
                return
            if turn == "warm" and (unknown := sorted(limits.keys() - values.keys())):
                seen = f"{cell.name}: no reply had the tokens for {', '.join(unknown)}"
                yield finding("latency-unproven", seen, fix="Raise answer_tokens.")

    def _finding(self, code: str, message: str) -> Finding:
        seen, engine = f"{self._cell.name}: {message}", self._target.engine.name
        found = finding(code, seen, engine=engine, fix=_FIXES.get(code))
        if code == "needle-missed" and self._cell.concurrency > 1:
            found.fix = _MISSED_AMONG_OTHERS
        return found


def _timings(cell: Cell, turn: str) -> TurnTimings | None:
    records = [record for record in cell.records if record.turn == turn and record.status == "ok"]
    ttfts = [record.ttft_ms for record in records if record.ttft_ms is not None]
    itls = [record.itl_ms for record in records if record.itl_ms is not None]
    if not ttfts:
        return None
    return TurnTimings(
        ttft_median_ms=median(ttfts),
        ttft_max_ms=max(ttfts),
        itl_median_ms=median(itls) if itls else None,
    )
