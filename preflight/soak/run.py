"""Run one soak: a quiet control, and then rounds of churn that each end with a quiet spell."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter

from ..config.tier import Tier
from ..config.units import spoken_duration
from ..errors import innermost
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.soak import TRACE_FILE, Sizing, Soak, Step
from ..evidence.store import Store
from ..gate.recorder import Recorder
from ..generate.chance import highest_unseen_rate
from ..latency.job import connect_idle, measuring, note_serve
from ..prompts.plant import seed_of
from ..send.sender import Sender
from ..send.tasks import gather
from ..wire.unreachable import UnreachableError
from .blame import percent
from .judge import Judge
from .player import EVICTED, Flight, Player
from .prompts import Prompts
from .rescoring import Rescorer
from .sizing import size_trace
from .symptoms import GARBLED, SLIPS, WRONG
from .trace import Trace

FEWEST_REPLIES = 100
_LONGEST_ROUND_S, _LOAD_SHARE = 300, 0.8
_MOST_SLIPS, _NOISE_BATCH = 0.3, 5
# Under `fail_fast`, a round ends at these counts, so that one burst does not decide the cause.
_ENOUGH_SUSPECTS, _ENOUGH_REQUESTS = 12, 400
_STORED_SETTINGS = {
    *("api", "reasoning_tokens", "thinking_mode", "reasoning_effort"),
    *("temperature", "top_p", "max_concurrency"),
}
_WEAK_MODEL_FIX = (
    "Gate the serve first. If it passes, this model is too weak for a soak's questions."
)


class Rig:
    """The parts that play a trace on one serve and judge it, for a soak and for its replay."""

    def __init__(self, sender: Sender, seed: int, sizing: Sizing, recorder: Recorder) -> None:
        self.sender, self.sizing, self.recorder = sender, sizing, recorder
        self.prompts = Prompts(sender.target, seed, sizing)
        self.rescorer = Rescorer(sender)
        self.judge = self.new_judge()

    def new_judge(self) -> Judge:
        return Judge(self.sender, self.prompts, self.rescorer, self.recorder)

    async def control(self) -> Finding | None:
        """Measure the noise of scoring, and return a finding if the model can't answer at all."""
        engine = self.sender.target.engine.name
        prose = {"task": "prose", "answer_tokens": 24, "logprobs": True}
        # Batching is the main source of noise, most of all with a quantised KV cache.
        steps = [_control_step(20 + n, tokens=16 + 8 * n, **prose) for n in range(_NOISE_BATCH)]
        requests = [self.prompts.write(step, salt=secrets.token_hex(4)).request for step in steps]
        if self.prompts.scoring_fields:
            batch = [*map(self.sender.target.prepare, requests)]
            await gather(map(self.sender.send, batch))
            batch.append((await self.judge.alone(steps[0], same_words=False))[0])
            for reply in batch:
                await self.rescorer.calibrate(reply)
        if self.rescorer.noise is None:
            self.prompts.scoring_fields = {}
        for number in range(4, 12):
            reply, symptom = await self.judge.alone(_control_step(number), same_words=False)
            if not symptom and not reply.ended_in_thought:
                return None
        if not symptom:
            return finding(
                "budget-exhausted", "no reply of the quiet control got past its reasoning"
            )
        seen = f"all 8 questions of the quiet control went wrong: {symptom.seen}"
        if symptom.name in SLIPS:
            return finding("model-limit", seen, fix=_WEAK_MODEL_FIX)
        return finding(symptom.name, seen, engine=engine)


class Soaker:
    def __init__(
        self, tier: Tier, duration_s: float, pool_tokens: int | None, *, fail_fast: bool
    ) -> None:
        self.result = Soak(
            tier=tier.name,
            base_url=tier.base_url,
            seed=seed_of(tier),
            duration_s=duration_s,
            tier_settings=tier.model_dump(mode="json", include=_STORED_SETTINGS),
        )
        self._tier, self._pool_tokens, self._fail_fast = tier, pool_tokens, fail_fast
        self._began = perf_counter()
        self._state = "sizing the trace"
        self._noted: list[Finding] = []
        self._rig: Rig | None = None
        self._player: Player | None = None
        self._enough_suspects = _ENOUGH_SUSPECTS

    def describe(self) -> str:
        left = max(0, self.result.duration_s - (perf_counter() - self._began))
        judge = self._rig and self._rig.judge
        wrong = sum(case.seen[()] for case in [*judge.cases.values()]) if judge else 0
        sent = self._player.sent if self._player else 0
        return f"{self._state}: {sent:,} sent, {wrong:,} suspect, {spoken_duration(left)} left"

    async def run(self, store: Store, tell: Callable[[str], None], deadline: float) -> None:
        result = self.result
        with measuring(result, store, deadline, self._tier.given):
            target = await connect_idle(self._tier, allow_busy=False)
            self._noted = result.findings = note_serve(result, target)
            result.tier_settings["api"] = [target.api]
            sizing = result.sizing = await size_trace(
                Sender(target), result.seed, self._pool_tokens
            )
            recorder = Recorder(began=self._began)
            recorder.folder = store.folder(result)
            rig = self._rig = Rig(Sender(target), result.seed, sizing, recorder)
            self._state = "quiet control"
            if failed := await rig.control():
                result.findings.append(failed)
                return
            tell(_describe(sizing, scores=rig.rescorer.noise is not None))
            try:
                with _appending(store.folder(result) / TRACE_FILE) as write:
                    await self._churn(rig, write, store)
            except Exception as error:
                if not isinstance(cause := innermost(error), UnreachableError):
                    raise
                self._noted.append(finding(*cause.problem, engine=target.engine.name))
            finally:
                self._sum_up(rig)

    async def _churn(self, rig: Rig, write: Callable[[Step], None], store: Store) -> None:
        def note(flight: Flight) -> None:
            observed = {"conditions": sorted(flight.conditions), "outcome": rig.judge.note(flight)}
            times = {"start_s": flight.sent_at, "end_s": perf_counter()}
            times = {key: round(moment - self._began, 3) for key, moment in times.items()}
            write(flight.step.model_copy(update=observed | times))
            if self._fail_fast and player.sent >= _ENOUGH_REQUESTS:
                player.should_stop |= rig.judge.suspects >= self._enough_suspects

        player = self._player = Player(rig.sender, rig.prompts, rig.sizing, note)
        steps, duration = iter(Trace(self.result.seed, rig.sizing)), self.result.duration_s
        # The duration counts from here, since the first replies of a cold serve may take long.
        self._began = perf_counter()
        while (left := duration - (perf_counter() - self._began)) > 0.1 * min(duration, 600):
            round_s = min(left, _LONGEST_ROUND_S)
            self._state = "churn"
            sent = player.sent
            await player.play(steps, _LOAD_SHARE * round_s)
            if player.sent == sent:
                break  # The trace or the time has run out.
            self._state = "quiet control"
            await rig.judge.examine((1 - _LOAD_SHARE) * round_s)
            self._sum_up(rig)
            store.save(self.result)
            if self._fail_fast and self.result.faults:
                break
            self._enough_suspects *= 2

    def _sum_up(self, rig: Rig) -> None:
        result, judge, player = self.result, rig.judge, self._player
        replies, blames = judge.replies, judge.blames()
        result.seconds = round(perf_counter() - self._began, 1)
        result.replies, result.scored = replies[()], judge.scored
        result.conditions = {key[0]: n for key, n in sorted(replies.items()) if len(key) == 1}
        result.longest_prompt, result.longest_answer = judge.longest_prompt, judge.longest_answer
        result.score_noise, result.largest_score_gap = rig.rescorer.noise, judge.largest_gap
        if player:
            result.cancels, result.new_tokens = player.cancels, player.new_tokens
            result.evictions, result.preemptions = player.evictions, player.preemptions
        result.findings, result.faults, result.model_slips = [*self._noted], [], 0
        for blame in sorted(blames, key=lambda blame: -blame.case.seen[()]):
            if blame.is_the_serves:
                result.faults.append(blame.fault)
                engine = result.serve.engine
                found = finding(blame.fault.code, str(blame), engine=engine, fix=blame.fix)
            else:
                result.model_slips += blame.case.seen[()]
                found = finding(
                    "soak-unsettled" if blame.is_in_doubt else "model-slips", str(blame)
                )
            found.requests = blame.case.requests
            result.findings.append(found)
        cited = [request for found in result.findings for request in found.requests]
        result.observations = rig.recorder.observations(cited)
        result.fault_rate_under = None
        if not any(found.verdict == "fail" for found in result.findings):
            result.findings += self._limits(judge)
            if all(found.verdict == "pass" for found in result.findings):
                result.fault_rate_under = highest_unseen_rate(result.replies)

    def _limits(self, judge: Judge) -> Iterator[Finding]:
        """Yield what a soak that found no fault has failed to show."""
        result, asked = self.result, judge.tallies["recall"][()]
        slips = sum(judge.cases[name].seen[()] for name in (WRONG, GARBLED) if name in judge.cases)
        if slips > _MOST_SLIPS * asked:
            seen = f"{slips:,} of {asked:,} answers were wrong, which would hide any rarer fault"
            yield finding("model-limit", seen, fix=_WEAK_MODEL_FIX)
        if judge.unfinished > _MOST_SLIPS * (asked + judge.unfinished):
            yield finding(
                "budget-exhausted", f"{judge.unfinished:,} replies ended in their reasoning"
            )
        if result.replies < FEWEST_REPLIES:
            seen = f"{result.replies:,} replies were graded, and a pass needs {FEWEST_REPLIES}"
            yield finding("soak-too-short", seen)
        if judge.refused:
            share = judge.refused / (judge.refused + result.replies)
            seen = (
                f"the serve declined {judge.refused:,} requests ({percent(share)}) for load or size"
            )
            yield finding("rate-limited", seen, effect="inconclusive" if share > 0.5 else "warns")
        if not result.evictions:
            returns = result.conditions.get(EVICTED, 0)
            seen = f"{returns:,} conversations returned after a pool's worth of fresh text"
            if result.sizing and not result.sizing.pool_tokens:
                seen = "the size of the KV pool is unknown"
            why = "no reply showed" if result.evictions == 0 else "the serve does not report"
            seen += f", and {why} a cache miss"
            yield finding("eviction-unproven", seen, engine=result.serve.engine)


def _control_step(number: int, **fields: object) -> Step:
    return Step(id=0, conversation=-10 - number, tokens=64).model_copy(update=fields)


def _describe(sizing: Sizing, *, scores: bool) -> str:
    pool = f"a pool of {sizing.pool_tokens:,} tokens" if sizing.pool_tokens else "an unknown pool"
    return (
        f"soaking {pool}: up to {sizing.width} requests at once, prompts of up to "
        f"{sizing.longest_prompt:,} tokens, answers of up to {sizing.longest_answer:,}, "
        f"{len(sizing.adapters) or 'no'} adapters, {'with' if scores else 'without'} scoring again"
    )


@contextlib.contextmanager
def _appending(path: Path) -> Iterator[Callable[[Step], None]]:
    """Write each step as it ends. On a full disk the verdict matters more than the trace."""
    with path.open("ab", buffering=0) as file:

        def write(step: Step) -> None:
            with contextlib.suppress(OSError):
                file.write(step.model_dump_json(exclude_defaults=True).encode() + b"\n")

        yield write
