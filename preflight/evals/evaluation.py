"""Run `eval`: plan the suites, ask one serve, and keep every answer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from ..config.tier import Tier
from ..config.urls import same_serve
from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.evals import Eval
from ..evidence.store import Store, UnreadableError
from ..latency.job import measuring
from .recording import Recording
from .stored import StoredEval, open_eval
from .suites import SUITES
from .suites.base import Suite

# The default seed is fixed, so that any two evals can be paired.
SEED = 0
# Of the samples that were right before a resumption, more than this share must be right again.
_STILL_RIGHT = 0.5
_LEAST_ACCURACY = 0.1


class Evaluation:
    """One eval. Its files are read while planning, so a bad one is refused before any request."""

    def __init__(self, tier: Tier, seed: int | None) -> None:
        self.recording = Recording(tier, SEED if seed is None else seed)
        self.result = self.recording.result
        self._unfitted: list[Suite] = []
        self._resumed: Eval | None = None

    def plan(self, suites: list[Suite], samples: int | None) -> None:
        for suite in suites:
            self.result.asked_for[suite.name] = count = samples or suite.samples
            if suite.levels:
                self._unfitted.append(suite)
            else:
                self.recording.add(suite, self.recording.draw(suite, range(count)), None)
                self.result.findings += suite.findings

    def resume(self, stored: StoredEval) -> None:
        self._resumed, self.result.asked_for = stored.result, stored.result.asked_for
        # Keep these until the serve answers, so that a failed resumption can be resumed too.
        self.result.model, self.result.serve = stored.result.model, stored.result.serve
        self._require_the_same_serve()
        # Its answers are as old as the first of them.
        self.result.began_at = stored.result.began_at or stored.result.started_at
        planned = [suite.name for suite in stored.result.suites]
        self.recording.copy(stored, planned, None, answers=True)
        # These are the generated suites that it had not yet fitted.
        asked = (suite for name, suite in SUITES.items() if name in self.result.asked_for)
        self._unfitted = [suite for suite in asked if suite.name not in planned]

    def describe_plan(self) -> str:
        counts = {suite.name: suite.samples for suite in self.result.suites}
        for sample in self.result.samples:
            counts[sample.suite] -= sample.is_answered
        counts |= {suite.name: self.result.asked_for[suite.name] for suite in self._unfitted}
        return ", ".join(f"{name} ({count:,} samples)" for name, count in counts.items())

    async def run(self, store: Store, tell: Callable[[str], None]) -> None:
        recording, tier = self.recording, self.recording.tier
        earlier = (stored.result for stored in earlier_evals(store, tier.name))
        last = next((old for old in earlier if old.passed), None) if self._unfitted else None
        with measuring(self.result, store, tier.deadline, tier.given):
            try:
                await recording.connect()
                self._require_the_same_serve()
                if self._resumed is not None:
                    await self._require_the_same_answers()
                recording.save = store.save
                await self.ask(self.levels_of(last), tell)
            finally:
                recording.sum_up()
            self._require_some_right()

    async def ask(
        self,
        levels: Mapping[str, int | None],
        tell: Callable[[str], None],
        known: Eval | None = None,
    ) -> None:
        """Fit and ask the suites. Answers that are in `known` are not asked for again."""
        recording = self.recording
        for suite in self._unfitted:
            level = levels.get(suite.name) or await recording.fit(suite)
            how = "as in this tier's last eval" if suite.name in levels else "fitted to this serve"
            tell(f"{suite.name}: level {level} of {suite.levels}, {how}")
            places = range(self.result.asked_for[suite.name])
            recording.add(suite, recording.draw(suite, places, level), level)
        if known is not None:
            recording.adopt(known.samples)
        await recording.answer()

    def levels_of(self, last: Eval | None) -> dict[str, int | None]:
        """Reuse the last eval's levels. Refitting would give a worse serve easier questions."""
        if last is None or (last.model, last.seed) != (self.result.model, self.result.seed):
            return {}
        return {suite.name: suite.level for suite in last.suites if suite.level}

    def _require_some_right(self) -> None:
        """Any working model gets some of the generated suites right at their fitted levels."""
        scores = {
            s.name: s.accuracy for s in self.result.suites if s.level and s.accuracy is not None
        }
        if scores and max(scores.values()) < _LEAST_ACCURACY:
            seen = f"under {_LEAST_ACCURACY:.0%} of the answers are right in {', '.join(scores)}"
            self.result.findings.append(finding("suite-too-hard", seen))

    def _require_the_same_serve(self) -> None:
        if (then := self._resumed) is None:
            return
        if not same_serve(then.base_url, self.result.base_url):
            raise UsageError(f"`resume`: the newest eval is of another serve, {then.base_url}")
        if keys := changes_between(then, self.result):
            why = "it was restarted" if keys == ["boot_id"] else f"{', '.join(keys)} changed"
            raise UsageError(f"`resume`: the serve is not the same: {why}; start a new eval")

    async def _require_the_same_answers(self) -> None:
        """The same process may have broken since, and not every serve reports a restart."""
        if not any(sample.answers for sample in self.result.samples):
            return
        right, asked = await self.recording.still_right()
        is_same_process = self.result.serve.boot_id is not None
        if not asked and not (self.recording.due or self._unfitted):
            raise UsageError("`resume`: the newest eval has nothing left to ask; start a new eval")
        seen = f"{right} of {asked} samples that it got right are right again"
        if not is_same_process:
            seen = f"the serve does not report when it started, and {seen}"
        if right <= _STILL_RIGHT * asked and (asked or not is_same_process):
            raise UsageError(f"`resume`: {seen}, so it may not be the same; start a new eval")
        if not is_same_process:
            fix = "If it was restarted since the eval began, run the eval again without --resume."
            self.result.findings.append(finding("restart-unknown", seen, effect="warns", fix=fix))


def earlier_evals(store: Store, tier: str) -> Iterator[StoredEval]:
    """Yield the tier's evals that reached their serve, newest first."""
    for path in store.newest_first(Eval, tier):
        with suppress(UnreadableError):
            if (stored := open_eval(path)).result.model:
                yield stored


def changes_between(then: Eval, now: Eval) -> list[str]:
    """Return the names of what differs in the serve's identity and in how it was set up."""
    before, after = setup_of(then), setup_of(now)
    return [*then.serve.diff(now.serve), *(key for key in before if before[key] != after.get(key))]


def setup_of(result: Eval) -> dict[str, object]:
    return {"model": result.model, "settings": result.settings, **result.manner}
