"""Deadlines for requests that share a serve: a slow queue is not a hang."""

from dataclasses import dataclass
from time import perf_counter

import anyio

from ..wire.reply import Problem, Reply


@dataclass(eq=False)
class Flight:
    reply: Reply
    scope: anyio.CancelScope
    allowance: float
    # A default timeout makes room for the work ahead of it; one that the user set does not.
    elastic: bool

    def extend(self, seconds: float) -> None:
        if self.elastic:
            self.scope.deadline = max(self.scope.deadline, anyio.current_time() + seconds)


class Traffic:
    def __init__(self) -> None:
        self._flights: list[Flight] = []
        self._last_answer_at = 0.0

    def depart(self, flight: Flight) -> None:
        flight.scope.deadline = anyio.current_time() + flight.allowance
        self._flights.append(flight)
        self._make_room()

    def arrive(self, flight: Flight) -> None:
        self._flights.remove(flight)
        if flight.scope.cancelled_caught:
            flight.reply.failure = self._timeout(flight.reply)
        elif flight.reply.ok:
            self._last_answer_at = perf_counter()
            self._make_room()

    def _make_room(self) -> None:
        """Any waiting request may be queued behind the largest one."""
        longest = max((flight.allowance for flight in self._flights), default=0)
        for flight in self._flights:
            if not flight.reply.delta_times:
                flight.extend(longest)

    def _timeout(self, reply: Reply) -> Problem:
        waited = f"{reply.seconds:.3g} s"
        deltas = [times[-1] for each in self._flights if (times := each.reply.delta_times)]
        halfway = reply.sent_at + reply.seconds / 2
        others_moved = max([self._last_answer_at, *deltas]) > halfway
        waited_in_line = not reply.delta_times or reply.delta_times[0] > halfway
        if others_moved and waited_in_line:
            return Problem("queue-timeout", f"not served in {waited}, while other requests were")
        if reply.delta_times:
            return Problem("timeout", f"the reply had begun, and had not ended after {waited}")
        return Problem("timeout", f"no reply in {waited}, and the serve answered nothing else")
