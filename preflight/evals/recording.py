"""Gather one live serve's answers into an eval that is saved as it grows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from time import monotonic

from pydantic import JsonValue, ValidationError

from ..config.secrets import digest, without_secrets
from ..config.tier import Generation, Tier
from ..config.units import spoken_duration
from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.document import verdict_of
from ..evidence.evals import Eval, EvalSample, SuiteResult
from ..evidence.privacy import private_suites
from ..latency.job import note_serve
from ..send.connect import connect, pacer_for
from ..send.pacing import GENTLE
from ..send.target import Target
from ..wire.protocols import PROTOCOLS
from .answering import Answerer
from .drift import noise_of
from .faults import judge_faults, judge_pooled
from .grading import expectation_in
from .samples import Openings, measures_drift, question_of
from .scores import row_of
from .stored import StoredEval, damaged
from .suites.base import Draw, Suite

_TRIAL_SAMPLES = 16
_TOO_EASY, _TOO_HARD = 0.9, 0.5
_SAVE_EVERY_S = 2
# Saving takes at most one part in this many of the time.
_SAVE_SHARE = 20


def manner_of(tier: Tier) -> dict[str, JsonValue]:
    manner = tier.model_dump(mode="json", include=set(Generation.model_fields))
    extra_body = digest(tier.extra_body) if tier.extra_body else None
    return manner | {"api": tier.api[0], "extra_body": extra_body}


def require_comparable(api: str, other: str) -> None:
    """Refuse two different APIs, unless both generate text and so take the same questions."""
    if api != other and not all(PROTOCOLS[name].generates for name in {api, other} & {*PROTOCOLS}):
        raise UsageError(f"one side is asked by {api}, and the other by {other}; see `api`")


class Recording:
    """An eval in progress. It calls `save` now and then, so a killed run keeps its samples."""

    def __init__(self, tier: Tier, seed: int) -> None:
        self.tier = tier
        self.pacer = pacer_for(tier)
        self.result = Eval(tier=tier.name, base_url=tier.base_url, seed=seed)
        self.result.settings, self.result.manner = without_secrets(tier.settings), manner_of(tier)
        self.result.openings = self.openings = Openings()
        self.save: Callable[[Eval], None] = lambda _: None
        self.requests = 0
        self._answerer: Answerer | None = None
        self._doing = "connecting"
        self._planned = 0
        self._began = self._save_at = monotonic()

    async def connect(self, target: Target | None = None) -> None:
        target = target or await connect(self.tier, pacer=self.pacer)
        self.result.findings += note_serve(self.result, target)
        self._answerer = Answerer(target, self.openings, self._note_answer)
        self._began = monotonic()

    def draw(self, suite: Suite, places: range, level: int | None = None) -> list[EvalSample]:
        return suite.write(Draw(str(self.result.seed), level or 1, self.openings), places)

    def add(self, suite: Suite | SuiteResult, samples: list[EvalSample], level: int | None) -> None:
        """Plan these samples, and add them to their suite if it is already listed."""
        listed = next((known for known in self.result.suites if known.name == suite.name), None)
        if listed is None:
            listed = SuiteResult(name=suite.name, kind=suite.kind, level=level)
            self.result.suites.append(listed)
        listed.samples += len(samples)
        self.result.samples += samples
        self._planned += sum(sample.repeats - len(sample.answers) for sample in samples)

    def copy(
        self, stored: StoredEval, names: Iterable[str], limit: int | None, *, answers: bool = False
    ) -> None:
        """Plan what another eval asked, in these of its suites."""
        require_comparable(str(stored.result.manner.get("api")), self.tier.api[0])
        chosen: dict[str, list[EvalSample]] = {name: [] for name in names}
        for sample in stored.samples():
            own = chosen.get(sample.suite)
            if own is not None and (limit is None or len(own) < limit):
                try:
                    if sample.expect is not None:
                        expectation_in(sample.expect)
                except ValidationError as error:
                    raise damaged(stored.path, error, sample.suite, sample.id, "expect") from None
                own.append(sample if answers else unanswered(sample))
        self.openings.update(stored.result.openings)
        for suite in stored.result.suites:
            if suite.name in chosen:
                self.add(suite, chosen[suite.name], suite.level)

    def adopt(self, answered: Iterable[EvalSample]) -> None:
        """Take these samples' answers for the planned samples that ask the same."""
        known = {(s.suite, s.id, s.repeats, question_of(s)): s.answers for s in answered}
        for sample in self.result.samples:
            key = sample.suite, sample.id, sample.repeats, question_of(sample)
            if not sample.answers and (answers := known.get(key)):
                sample.answers = [*answers]
                self._planned -= len(answers)

    async def fit(self, suite: Suite) -> int:
        """Return the first level that is not too easy, or the one before if that is too hard.

        The trials are samples of their own, since a level is chosen partly by their luck.
        """
        assert self._answerer
        for level in range(1, suite.levels + 1):
            self._doing = f"fitting {suite.name}, at level {level}"
            draw = Draw(f"{self.result.seed}:trial", level, self.openings)
            self._planned += len(trials := suite.write(draw, range(_TRIAL_SAMPLES)))
            await self._answerer.answer(trials)
            # Bad luck on the wire is no difficulty, but a prompt that does not fit is.
            answers = [a for trial in trials for a in trial.answers if a.refused or not a.error]
            accuracy = fmean([bool(answer.correct) for answer in answers] or [0])
            if accuracy < _TOO_EASY:
                return max(level - (accuracy < _TOO_HARD), 1)
        return suite.levels

    async def answer(self, samples: Sequence[EvalSample] | None = None) -> None:
        """Ask these samples, or else all that are planned."""
        assert self._answerer
        for name, own in _by_suite(self.result.samples if samples is None else samples).items():
            self._doing = name
            await self._answerer.answer(own, ours=name not in private_suites(self.result.suites))

    async def still_right(self) -> tuple[int, int]:
        """Ask again some samples that were right. Return how many still are, and of how many."""
        assert self._answerer
        right = [s for s in self.result.samples if s.answers and all(a.correct for a in s.answers)]
        again = [*map(unanswered, right[:: max(1, len(right) // _TRIAL_SAMPLES)])]
        self._planned += len(again)
        await self._answerer.answer_once(again, ours=False)
        return sum(bool(sample.answers[0].correct) for sample in again), len(again)

    @property
    def due(self) -> int:
        """Return the number of planned requests that have no answer yet."""
        return self._planned - self.requests

    def describe(self) -> str:
        text = f"{self._doing}: {self.requests:,} of {self._planned:,} requests"
        if self.pacer.is_gentle:
            text += f", {GENTLE} at a time since the serve has users"
        if not (self.requests and self.due):
            return text if self._answerer else self._doing
        left = (monotonic() - self._began) / self.requests * self.due
        return f"{text}, and about {spoken_duration(left)} to go"

    def sum_up(self) -> None:
        result, by_suite = self.result, _by_suite(self.result.samples)
        result.openings = self.openings
        result.drop_unused_openings()
        for suite in result.suites:
            answered = [sample for sample in by_suite[suite.name] if sample.is_answered]
            failed = [(s.id, a) for s in answered for a in s.answers if a.error]
            suite.answered = len(answered)
            suite.errors = sum(any(a.error for a in sample.answers) for sample in answered)
            scores = [fmean(bool(a.correct) for a in s.answers) for s in answered if s.expect]
            suite.accuracy = fmean(scores) if scores else None
            suite.noise = noise_of([sample for sample in answered if measures_drift(sample)])
            result.findings += judge_faults(suite, {s.id: row_of(s) for s in answered})
            result.findings += judge_pooled(answered)
            if failed:
                row, answer = failed[0]
                # A serve's error may quote the prompt.
                why = f"{answer.error} on {row}" if private_suites([suite]) else answer.text
                seen = f"{suite.name}: {suite.errors:,} of {suite.answered:,}: {why}"
                is_most = suite.errors > suite.answered / 2
                result.findings.append(
                    finding("samples-failed", seen, effect="inconclusive" if is_most else None)
                )

    def finish(self) -> None:
        """Finish an eval that is part of another result, and has no lifecycle of its own."""
        self.sum_up()
        if self.due or not self._answerer:
            self.result.findings.append(finding("interrupted", "it was cut short"))
        self.result.finish(verdict_of(self.result.findings))

    def _note_answer(self) -> None:
        self.requests += 1
        if (began := monotonic()) > self._save_at:
            answered = Counter(sample.suite for sample in self.result.samples if sample.is_answered)
            for suite in self.result.suites:
                suite.answered = answered[suite.name]
            self.save(self.result)
            self._save_at = monotonic() + max(_SAVE_EVERY_S, _SAVE_SHARE * (monotonic() - began))


def unanswered(sample: EvalSample) -> EvalSample:
    return sample.model_copy(update={"answers": []})


def _by_suite(samples: Iterable[EvalSample]) -> dict[str, list[EvalSample]]:
    by_suite = defaultdict[str, list[EvalSample]](list)
    for sample in samples:
        by_suite[sample.suite].append(sample)
    return by_suite
