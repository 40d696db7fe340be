"""Run comparisons that ask serves: two at the same time, or one against a stored eval."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..config.tier import Tier
from ..config.urls import same_serve
from ..evidence.evals import Comparison, EvalSample, SuiteResult
from ..evidence.store import write
from ..send.tasks import gather
from .comparison import compare
from .paired import DropRule
from .pairing import judge_suite
from .recording import Recording, unanswered
from .scores import Row, Scores, row_of
from .stored import StoredEval
from .suites.base import Suite

ROUND = 25
MOST_SAMPLES = 2000


class TwoServes:
    """Compare two live serves. Without a count, a generated suite runs until it is settled."""

    def __init__(
        self,
        result: Comparison,
        tiers: tuple[Tier, Tier],
        seed: int,
        suites: list[Suite],
        samples: int | None,
        pinned: StoredEval | None = None,
    ) -> None:
        self._pinned = pinned
        self._result, self._suites, self._samples = result, suites, samples
        self._control, self._candidate = (Recording(tier, seed) for tier in tiers)
        if same_serve(*(tier.base_url for tier in tiers)):
            self._candidate.pacer = self._control.pacer
        graded = sum(suite.kind != "drift" for suite in suites)
        self._rules: dict[str, DropRule] = {}
        for suite in suites:
            is_sequential = bool(suite.levels and not samples)
            self._rules[suite.name] = DropRule(result.max_drop, graded, is_sequential)
            if not suite.levels:
                self._add(suite, range(samples or suite.samples), None)
                result.findings += suite.findings

    def describe_plan(self) -> str:
        counts = {s.name: f"{s.samples:,} samples" for s in self._control.result.suites}
        generated = f"{self._samples:,} samples" if self._samples else "until it is settled"
        return ", ".join(f"{s.name} ({counts.get(s.name, generated)})" for s in self._suites)

    def describe(self) -> str:
        return max(self._control, self._candidate, key=lambda side: side.due).describe()

    async def run(self, folder: Path, tell: Callable[[str], None]) -> None:
        result, control, candidate = self._result, self._control, self._candidate
        try:
            with (
                _kept(control, folder / "control.json"),
                _kept(candidate, folder / "candidate.json"),
            ):
                await gather([control.connect(), candidate.connect()])
                await gather([control.answer(), candidate.answer()])
                for suite in (s for s in self._suites if s.levels):
                    level = await control.fit(suite)
                    tell(f"{suite.name}: level {level} of {suite.levels}, fitted to the control")
                    await self._ask_generated(suite, level)
        finally:
            ours = _scores(control, result.control.source)
            rules = {name: rule for name, rule in self._rules.items() if name in ours.suites}
            theirs = _scores(candidate, result.candidate.source)
            compare(result, ours, theirs, rules, pinned=self._pinned)

    async def _ask_generated(self, suite: Suite, level: int) -> None:
        rows: tuple[dict[str, Row], dict[str, Row]] = ({}, {})
        listed, rule = SuiteResult(name=suite.name, kind=suite.kind), self._rules[suite.name]
        while (start := len(rows[0])) < (self._samples or MOST_SAMPLES):
            ours, theirs = self._add(suite, range(start, self._samples or start + ROUND), level)
            await gather([self._control.answer(ours), self._candidate.answer(theirs)])
            for own, samples in zip(rows, (ours, theirs), strict=True):
                own |= {sample.id: row_of(sample) for sample in samples}
            so_far = judge_suite(listed, list(rows[0]), *rows, rule)
            # More samples would not help a control that can't answer.
            is_futile = (
                so_far.control <= rule.max_drop or so_far.control_errors > so_far.samples / 2
            )
            if so_far.verdict != "inconclusive" or is_futile:
                return

    def _add(
        self, suite: Suite, places: range, level: int | None
    ) -> tuple[list[EvalSample], list[EvalSample]]:
        ours = self._control.draw(suite, places, level)
        theirs = [*map(unanswered, ours)]
        self._candidate.openings.update(self._control.openings)
        self._control.add(suite, ours, level)
        self._candidate.add(suite, theirs, level)
        return ours, theirs


class OneServe:
    """Compare a live serve with a stored eval, by asking it the stored samples."""

    def __init__(
        self,
        result: Comparison,
        tier: Tier,
        stored: StoredEval,
        names: list[str],
        samples: int | None,
        *,
        is_control: bool = False,
        pinned: StoredEval | None = None,
    ) -> None:
        self._pinned = pinned
        self._result, self._samples, self._is_control = result, samples, is_control
        self.recording = Recording(tier, stored.result.seed)
        self.recording.copy(stored, names, samples)
        self._stored = Scores.of_file(stored)
        self._rules = rules_for(self._stored, names, result.max_drop)
        self.describe = self.recording.describe

    def describe_plan(self) -> str:
        return ", ".join(f"{s.name} ({s.samples:,} samples)" for s in self.recording.result.suites)

    async def run(self, folder: Path, tell: Callable[[str], None]) -> None:
        await self.ask(folder / ("control.json" if self._is_control else "candidate.json"))

    async def ask(self, path: Path | None) -> None:
        """Fill in the comparison, and keep the live side's answers at `path` if there is one."""
        result = self._result
        side = result.control if self._is_control else result.candidate
        try:
            with _kept(self.recording, path):
                await self.recording.connect()
                await self.recording.answer()
        finally:
            live = _scores(self.recording, side.source)
            sides = (live, self._stored) if self._is_control else (self._stored, live)
            compare(result, *sides, self._rules, self._samples, self._pinned)


def rules_for(scores: Scores, names: list[str], max_drop: float) -> dict[str, DropRule]:
    graded = sum(scores.suites[name].kind != "drift" for name in names)
    return dict.fromkeys(names, DropRule(max_drop, graded))


@contextmanager
def _kept(recording: Recording, path: Path | None) -> Iterator[None]:
    """Save the recording as an eval of its own, which can be compared again later."""
    if path:
        recording.save = partial(write, path, durable=False)
    try:
        yield
    finally:
        recording.finish()
        recording.save(recording.result)


def _scores(recording: Recording, source: str) -> Scores:
    scores = Scores.of(source, recording.result, recording.result.samples)
    scores.side.requests = recording.requests
    return scores
