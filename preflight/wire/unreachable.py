"""A server that can't be tested, because it does not answer or not in time."""

from collections.abc import Collection

from ..config.units import spoken_duration
from ..evidence.codes import advise, finding
from ..evidence.document import Finding
from .reply import Problem


class UnreachableError(Exception):
    """Nothing that could be tested answers at the URL."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem

    def finding(self, given: Collection[str]) -> Finding:
        """Return a finding that blames the serve only if something else answered in its place."""
        fell_back = self.problem.code == "route-fell-back"
        found = finding(*self.problem, effect=None if fell_back else "inconclusive")
        advise([found], given)
        return found


def out_of_time(deadline: float) -> Problem:
    return Problem("out-of-time", f"the deadline of {spoken_duration(deadline)} passed")
