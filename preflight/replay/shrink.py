"""Cut a failing request down to the smallest that fails in the same way."""

import math
import re
from difflib import SequenceMatcher

from ..evidence.replay import Shrunk
from ..wire.reply import Reply
from ..wire.untrusted import dumps
from .grading import MISS, Probe
from .reductions import Reducer, Reduction
from .sending import Resender, Try

MOST_REQUESTS = 80
_MOST_REPEATS = 10
_RISK = 0.05
_ALIKE = 0.8


class Shrinker:
    def __init__(
        self, resender: Resender, first: Try, sign: str, rate: float, *, is_a_case: bool
    ) -> None:
        """`first` shows `sign`, as this share of its tries did."""
        self.smallest = first
        self._resender = resender
        self._first = first
        self._sign = sign
        self._reducer = Reducer(sign == MISS, is_a_case, is_refused=not first.reply.ok)
        # A fault that comes and goes has to stay away this often to count as gone.
        needed = 1 if rate == 1 else math.ceil(math.log(_RISK) / math.log(1 - rate))
        self._repeats = min(needed, _MOST_REPEATS)
        self._can_clear = needed <= _MOST_REPEATS
        self._sent = 0
        self._tries: dict[str, list[Try]] = {}
        # By condition: a request that works without it.
        self._working: dict[str, Try] = {}
        self._complete = False
        self._is_silent = False

    @property
    def works(self) -> Try | None:
        """The one that is most like the smallest that fails."""
        size = _size(self.smallest.probe)
        return min(self._working.values(), key=lambda t: abs(_size(t.probe) - size), default=None)

    @property
    def result(self) -> Shrunk:
        return Shrunk(
            requests=self._sent,
            bytes_before=_size(self._first.probe),
            bytes_after=_size(self.smallest.probe),
            conditions=[*map(self._spoken, self._working)],
            complete=self._complete,
        )

    async def run(self) -> None:
        """What lost the fault once is put off, so that no one part of a request takes all tries."""
        losses: dict[str, int] = {}
        while self._sent < MOST_REQUESTS and not self._is_silent:
            reductions = self._reducer.reductions(self.smallest.probe)
            untried = [each for each in reductions if _key(each.probe) not in self._tries]
            if not untried:
                self._complete = True
                break
            reduction = min(untried, key=lambda each: losses.get(each.condition, 0) // 2)
            if not await self._try(reduction):
                losses[reduction.condition] = losses.get(reduction.condition, 0) + 1
        # A choice among several says nothing more, once one of them has been named.
        named = [each for each in self._working if " or " not in each]
        for condition in [each for each in self._working if " or " in each]:
            if any(re.search(rf"\b{re.escape(n.split()[-1])}\b", condition) for n in named):
                del self._working[condition]

    async def _try(self, reduction: Reduction) -> bool:
        """Whether it took the place of the smallest."""
        tries = self._tries[_key(reduction.probe)] = list[Try]()
        # A condition is named only where the request works at least twice without it.
        wanted = self._repeats if reduction.condition in self._working else max(2, self._repeats)
        while len(tries) < wanted:
            if self._sent >= MOST_REQUESTS:
                return False
            self._sent += 1
            tries.append(one := await self._resender.send(reduction.probe, "shrink"))
            if self._is_same(one):
                if reduction.is_simpler:
                    self._take(reduction, one)
                return reduction.is_simpler
            self._is_silent = one.reply.status is None
            if one.faults:
                return False
        if self._can_clear:
            self._working[reduction.condition] = tries[-1]
        return False

    def _take(self, reduction: Reduction, one: Try) -> None:
        self.smallest = one
        # What was learnt of a larger request holds only where there is still such a part to cut.
        left = {each.condition for each in self._reducer.reductions(one.probe)}
        self._working = {key: each for key, each in self._working.items() if key in left}
        self._is_silent = one.reply.status is None and self._first.reply.status is not None

    def _is_same(self, one: Try) -> bool:
        """The same fault, and no other that the reduction itself may have caused."""
        first = self._first
        if self._sign not in one.faults or one.faults.keys() - first.faults.keys():
            return False
        if not first.reply.ok:
            then, now = (re.sub(r"\d+", "", each.faults[self._sign]) for each in (first, one))
            is_alike = SequenceMatcher(None, then, now).ratio() >= _ALIKE
            return is_alike and one.reply.status == first.reply.status
        if self._sign == MISS:
            exactly = self._reducer.is_a_case
            return _shape(one.reply, exactly) == _shape(first.reply, exactly)
        return True

    def _spoken(self, condition: str) -> str:
        fails, works = (t.reply.prompt_tokens for t in (self.smallest, self._working[condition]))
        if condition == "with a long prompt" and fails and works and works < fails:
            return f"{condition} (it fails at {fails:,} tokens and works at {works:,})"
        return condition


def _shape(reply: Reply, exactly: bool) -> object:
    if exactly:
        return reply.text, [call.arguments for call in reply.calls]
    return bool(reply.text), len(reply.calls), reply.finish_reason


def _key(probe: Probe) -> str:
    return dumps(probe.body)


def _size(probe: Probe) -> int:
    return len(_key(probe).encode())
