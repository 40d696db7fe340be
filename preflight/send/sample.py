"""One request with its reply, and what the rules found in it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ..evidence.codes import finding
from ..grade.loops import RAMBLING, is_all_loop
from ..grade.obeyed import breaches
from ..grade.rules import scan
from ..wire.reply import Problem, Reply


@dataclass(frozen=True)
class Source:
    """What a request was sent for: a check, or a step of a command."""

    name: str = ""
    # The request's place in its check, which is the same on every run with one seed.
    id: str | None = None
    alone: bool = False


@dataclass(eq=False)
class Sample:
    """The reply is graded when its findings are first read, so never while a load is timed."""

    reply: Reply
    source: Source = Source()
    # False if a user wrote the prompt. Only the rules for any traffic then apply.
    ours: bool = True
    # This returns whether a value was sent in any request of this run.
    was_planted: Callable[[str], bool] = lambda _: False

    @cached_property
    def problems(self) -> list[Problem]:
        """Return what is wrong with the reply, whatever was asked."""
        return scan(self.reply, self.was_planted, ours=self.ours)

    @cached_property
    def breaches(self) -> list[Problem]:
        """Return where the reply breaks its request's schemas, tool choice, stop or `n`."""
        return breaches(self.reply)

    @property
    def faults(self) -> list[Problem]:
        """Return the problems and breaches that fail a serve, without those that only warn."""
        found = [*self.problems, *self.breaches]
        return [problem for problem in found if finding(*problem).verdict == "fail"]

    @property
    def faults_without_rambling(self) -> list[Problem]:
        """Return the faults of a reply that was made to run on after its answer had ended."""
        excused = RAMBLING - {"repetition"} if is_all_loop(self.reply) else RAMBLING
        return [problem for problem in self.faults if problem.code not in excused]
