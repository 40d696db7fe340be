"""Cut a failing request down to the smallest one that fails in the same way."""

import re
from collections import Counter
from difflib import SequenceMatcher
from functools import partial

from ..evidence.replay import Failure, Shrunk
from ..generate.search import shrink
from ..wire.untrusted import dumps
from .grading import MISS, Probe
from .reductions import LONG_PROMPT, Reducer, Reduction
from .resending import Resender, Try
from .samples import tries_to_see

MOST_REQUESTS = 80
_MOST_REPEATS = 10
_ALIKE = 0.8


class Shrinker:
    def __init__(
        self, resender: Resender, first: Try, code: str, rate: float, *, is_a_case: bool
    ) -> None:
        """`first` shows the fault `code`, and `rate` is the share of its tries that did."""
        self.smallest = self._first = first
        self._resender, self._code, self._is_a_case = resender, code, is_a_case
        self._reducer = partial(
            Reducer, by_answer=code == MISS, is_a_case=is_a_case, is_refused=not first.reply.ok
        )
        self._reductions = [*self._reducer(first.probe).reductions()]
        # An intermittent fault must be absent this many times to count as gone.
        self._repeats = tries_to_see(rate)
        self._sent = 0
        # For each condition, this holds a request that works without it.
        self._working: dict[str, Try] = {}
        self._losses = Counter[str]()
        self._complete = self._is_silent = False

    @property
    def works(self) -> Try | None:
        """Return the working request that is closest in size to the smallest failing one."""
        size = _size(self.smallest.probe)
        return min(self._working.values(), key=lambda t: abs(_size(t.probe) - size), default=None)

    @property
    def result(self) -> Shrunk:
        return Shrunk(
            requests=self._sent,
            bytes_before=_size(self._first.probe),
            bytes_after=_size(self.smallest.probe),
            conditions=[*map(self._describe, self._working)],
            complete=self._complete,
        )

    async def fill(self, failure: Failure) -> None:
        """Shrink, and give the failure what has been found, even if this is cancelled."""
        try:
            await self.run()
        finally:
            failure.shrunk, failure.example = self.result, self.smallest.example(self._code)
            failure.works = self.works.example() if self.works else None

    async def run(self) -> None:
        await shrink(Reduction("", self._first.probe), self._steps, self._try)
        self._complete = not self._must_stop
        # "With a or b" adds nothing once "with a" is known.
        single = [condition.split()[-1] for condition in self._working if " or " not in condition]
        for condition in [condition for condition in self._working if " or " in condition]:
            if any(re.search(rf"\b{re.escape(word)}\b", condition) for word in single):
                del self._working[condition]

    @property
    def _must_stop(self) -> bool:
        return self._sent >= MOST_REQUESTS or self._is_silent

    def _steps(self, _: Reduction) -> list[tuple[str, Reduction]]:
        """Try last the reductions that made the failure disappear, so that others get a turn."""
        ordered = sorted(self._reductions, key=lambda step: self._losses[step.condition] // 2)
        return [] if self._must_stop else [(dumps(step.probe.body), step) for step in ordered]

    async def _try(self, reduction: Reduction) -> bool:
        """Send the reduced request, and return whether it is now the smallest that fails."""
        condition = reduction.condition
        # A condition is reported only if the request works at least twice without it.
        wanted = max(self._repeats, 1 if condition in self._working else 2)
        for _ in range(min(wanted, _MOST_REPEATS)):
            if self._sent >= MOST_REQUESTS:
                return False
            self._sent += 1
            tried = await self._resender.send(reduction.probe, "shrink")
            self._is_silent = tried.reply.status is None
            if reduction.is_simpler and self._fails_alike(tried):
                self._take(tried)
                return True
            if tried.faults:
                break
        else:
            if wanted <= _MOST_REPEATS:
                self._working[condition] = tried
        self._losses[condition] += 1
        return False

    def _take(self, tried: Try) -> None:
        self.smallest = tried
        self._reductions = [*self._reducer(tried.probe).reductions()]
        # A condition of the larger request holds only if the smaller one still has that part.
        left = {reduction.condition for reduction in self._reductions}
        self._working = {key: works for key, works in self._working.items() if key in left}

    def _fails_alike(self, tried: Try) -> bool:
        """Return whether it shows the same fault, and no new one that the reduction caused."""
        first = self._first
        if self._code not in tried.faults or tried.faults.keys() - first.faults.keys():
            return False
        if not first.reply.ok:
            then, now = (re.sub(r"\d+", "", t.faults[self._code]) for t in (first, tried))
            is_alike = SequenceMatcher(None, then, now).ratio() >= _ALIKE
            return is_alike and tried.reply.status == first.reply.status
        return self._code != MISS or self._answer(tried) == self._answer(first)

    def _answer(self, tried: Try) -> object:
        """Return what must stay equal in a wrong answer: its shape, or all of it for a case."""
        reply = tried.reply
        if self._is_a_case:
            return reply.text, [call.arguments for call in reply.calls]
        return bool(reply.text), len(reply.calls), reply.finish_reason

    def _describe(self, condition: str) -> str:
        fails, works = (t.reply.prompt_tokens for t in (self.smallest, self._working[condition]))
        if condition == LONG_PROMPT and fails and works and works < fails:
            return f"{condition} (it fails at {fails:,} tokens and works at {works:,})"
        return condition


def _size(probe: Probe) -> int:
    return len(dumps(probe.body).encode())
