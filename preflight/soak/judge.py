"""Grade each reply under load, and examine the suspects once the serve is quiet."""

import random
import secrets
from collections import Counter, defaultdict
from itertools import zip_longest
from time import perf_counter

import anyio

from ..evidence.soak import Step
from ..gate.recorder import Recorder
from ..grade.rule import PLANTED_NUMBER
from ..send.sample import Sample, Source
from ..send.sender import Sender
from ..send.substitutes import uncacheable
from ..wire.exchange import ABANDONED
from ..wire.reply import Reply
from .blame import MISMATCH, Blame, Case
from .conditions import Cause, Tally
from .player import Flight
from .prompts import Prompts, Written
from .rescoring import Rescorer
from .symptoms import GARBLED, LEAK, SLIPS, Symptom, symptom_of, tokens_in
from .trace import LONG_ANSWER

_MOST_SUSPECTS, _MOST_SCORED, _MOST_TRIES, _EXAMPLES = 32, 96, 600, 3
_SCORED = "scored"
# A request that got no reply may take the serve down each time that it is sent.
NOT_RETRIED = ("timeout", "queue-timeout", "serve-died", "unreachable")
_SETTLING_S = 30


class _Reservoir(list[Flight]):
    """An even sample of bounded size."""

    offered = 0

    def offer(self, flight: Flight, most: int, rng: random.Random) -> None:
        self.offered += 1
        if len(self) < most:
            self.append(flight)
        elif (place := rng.randrange(self.offered)) < most:
            self[place] = flight


class Judge:
    def __init__(
        self, sender: Sender, prompts: Prompts, rescorer: Rescorer, recorder: Recorder
    ) -> None:
        self.cases: dict[str, Case] = {}
        # Graded replies by their task. Those that were scored again are counted once more.
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.refused = self.unfinished = self.longest_prompt = self.longest_answer = 0
        self.largest_gap: float | None = None
        self._sender, self._target = sender, sender.target
        self._prompts, self._rescorer, self._recorder = prompts, rescorer, recorder
        self._suspects: defaultdict[str, _Reservoir] = defaultdict(_Reservoir)
        self._to_score = _Reservoir()
        self._rng = random.Random(0)
        self._rounds = self._deepest_right = self._invented = 0
        self._is_greedy = self._target.short_request().is_greedy

    @property
    def replies(self) -> Counter[Cause]:
        return sum((tally for task, tally in self.tallies.items() if task != _SCORED), Counter())

    @property
    def scored(self) -> int:
        return self.tallies[_SCORED][()]

    @property
    def suspects(self) -> int:
        return sum(reservoir.offered for reservoir in self._suspects.values())

    def blames(self) -> list[Blame]:
        return [*map(self._blame, self.cases.values())]

    def note(self, flight: Flight) -> str:
        """Grade a reply that was made under load, and return its outcome for the trace."""
        step, reply = flight.step, flight.reply
        if flight.is_refused:
            self.refused += 1
            return "refused"
        symptom = self._grade(step, flight.written, reply)
        self._invented += len(_numbers_in(reply) - self._prompts.planted)
        if not symptom and reply.failure and not (flight.is_long and reply.delta_times):
            return "cancelled" if reply.failure == ABANDONED else "not graded"
        if not symptom and reply.ended_in_thought and step.task == "recall":
            self.unfinished += 1
            return "unfinished"
        self.tallies[step.task].add(flight.conditions)
        self.longest_prompt = max(self.longest_prompt, reply.prompt_tokens or 0)
        self.longest_answer = max(self.longest_answer, tokens_in(reply))
        if symptom:
            self._accuse(flight, symptom, step.task)
            self._suspects[symptom.name].offer(flight, _MOST_SUSPECTS, self._rng)
            return symptom.name
        if step.task == "count":
            self._deepest_right = max(self._deepest_right, tokens_in(reply))
        # A sure answer has logprobs near 0 under any cache, so free text tells far more.
        is_telling = step.task != "recall" or step.id % 5 == 0
        if is_telling and self._rescorer.can_score(reply):
            self._to_score.offer(flight, _MOST_SCORED, self._rng)
        return "ok"

    async def examine(self, seconds: float) -> None:
        """Spend about this long on a quiet serve: on retries, on scoring, and on more retries."""
        self._rounds += 1
        began = perf_counter()
        await self._wait_for_quiet()
        for reservoir in [*self._suspects.values(), self._to_score]:
            self._rng.shuffle(reservoir)
        for index, suspects in enumerate(zip_longest(*self._suspects.values())):
            if index >= 2 and perf_counter() > began + 0.4 * seconds:
                break
            for name, flight in zip(self._suspects, suspects, strict=True):
                if flight and name not in NOT_RETRIED:
                    await self._retry(self.cases[name], flight)
        # A doubt that more tries can settle comes before scoring.
        is_in_doubt = any(self._blame(case).is_in_doubt for case in self._open_cases())
        share = 0.3 if is_in_doubt else 0.7 if self._open_cases() else 1
        for index, flight in enumerate(self._to_score):
            if index >= 2 and perf_counter() > began + share * seconds:
                break
            await self._score(flight)
        self._suspects, self._to_score = defaultdict(_Reservoir), _Reservoir()
        for _ in range(_MOST_TRIES // 10):
            for case in (cases := self._open_cases()):
                for _ in range(10):
                    if perf_counter() < began + seconds:
                        await self._try_again(case)
            if not cases or perf_counter() > began + seconds:
                break

    async def alone(self, step: Step, *, same_words: bool = True) -> tuple[Reply, Symptom | None]:
        """Ask a step by itself, and past the prefix cache.

        Not every serve can be told to skip its cache, but none has seen another opening.
        """
        written = self._prompts.write(step, salt="" if same_words else secrets.token_hex(4))
        request = uncacheable(written.request)
        if self._target.api == "chat" and same_words:
            request = request.with_fields(self._target.engine.uncached())
        reply = await self._sender.ask(request, "control")
        if reply.failure:
            await self._sender.require_life()
        return reply, self._grade(step, written, reply)

    async def first_mismatch(self) -> Flight | None:
        for flight in self._to_score:
            if await self._mismatch(flight):
                return flight
        return None

    def _grade(self, step: Step, written: Written, reply: Reply) -> Symptom | None:
        waived = self._target.tier.waived_codes
        return symptom_of(step, written, reply, self._prompts.planted, waived)

    def _accuse(self, flight: Flight, symptom: Symptom, task: str) -> None:
        case = self.cases.setdefault(symptom.name, Case(symptom.name, symptom.seen))
        case.seen.add(flight.conditions)
        case.tasks.add(task)
        if symptom.name == LEAK:
            foreign = _numbers_in(flight.reply).difference(flight.written.values)
            case.leaked |= foreign & self._prompts.planted
        if flight.is_long and symptom.depth > LONG_ANSWER:
            # A model that has counted this far does not turn to nonsense by itself.
            case.proven += symptom.name == GARBLED
            case.depths = sorted([*case.depths, symptom.depth])[-_MOST_SUSPECTS:]
        if len(case.requests) < _EXAMPLES:
            source = Source("soak", str(flight.step.id))
            with self._recorder.recording(Sample(flight.reply, source), self._target):
                pass
            case.requests += self._recorder.ids(flight.reply)

    async def _retry(self, case: Case, flight: Flight) -> None:
        if case.symptom in SLIPS and not case.proven and await self._mismatch(flight):
            case.proven += 1
        if flight.is_long:
            return
        if case.symptom in SLIPS:
            _, again = await self.alone(flight.step)
            case.flipped += again is None
            case.unflipped += again is not None
        _, again = await self.alone(flight.step, same_words=False)
        (case.repeated if again else case.recovered).add(flight.conditions)
        if not again:
            case.to_try = [*case.to_try[-_MOST_SUSPECTS:], flight.step]

    async def _try_again(self, case: Case) -> None:
        step = case.to_try[case.tries % len(case.to_try)]
        _, again = await self.alone(step, same_words=False)
        case.tries += 1
        case.failed_tries += again is not None

    async def _score(self, flight: Flight) -> None:
        if (seen := await self._mismatch(flight)) is not None:
            self.tallies[_SCORED].add(flight.conditions)
        if seen:
            self._accuse(flight, Symptom(MISMATCH, seen), _SCORED)

    async def _mismatch(self, flight: Flight) -> str | None:
        """Return what shows a mismatch, "" if there is none, or None if it can't be scored."""
        rescorer = self._rescorer
        if rescorer.noise is None or (gap := await rescorer.gap(flight.reply)) is None:
            return None
        self.largest_gap = max(gap, self.largest_gap or 0)
        if gap > rescorer.limit and not flight.is_long:
            # This very prompt may be a noisy one, which a reply that is made alone would show.
            await rescorer.calibrate((await self.alone(flight.step))[0])
        if gap <= rescorer.limit:
            rescorer.note_usual(gap)
            return ""
        seen = (
            f"its logprobs moved by {gap:.2f} nats a token, against a noise of {rescorer.noise:.3f}"
        )
        return f"{seen}: {flight.reply.text[:120]!r}"

    def _open_cases(self) -> list[Case]:
        """Return the cases whose verdict or cause more tries could change."""
        return [
            blame.case
            for blame in self.blames()
            if blame.case.to_try
            and not (blame.is_the_serves and (blame.cause or blame.beats_control))
            and blame.case.failed_tries < 10 * self._rounds
        ]

    def _blame(self, case: Case) -> Blame:
        replies = sum((self.tallies[task] for task in case.tasks), Counter[Cause]())
        rounds = max(1, self._rounds)
        return Blame(case, replies, self._is_greedy, self._invented, self._deepest_right, rounds)

    async def _wait_for_quiet(self) -> None:
        """An engine may go on for a while with the requests that were cancelled."""
        await self._sender.require_life()
        if not self._target.tier.allow_busy:
            with anyio.move_on_after(_SETTLING_S):
                while (await self._target.activity()).requests:
                    await anyio.sleep(0.2)


def _numbers_in(reply: Reply) -> set[str]:
    return set(PLANTED_NUMBER.findall(f"{reply.content} {reply.reasoning}"))
