"""What can be held against one reply, with no check at hand: the scan, and an expectation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..config.cases import Expectation
from ..evidence.codes import finding
from ..grade import expectation
from ..grade.rules import scan
from ..wire.reply import Reply
from ..wire.untrusted import Json

# Stands among a reply's codes where it lacks what was expected.
MISS = "expectation"
# By code, or MISS: what was seen.
Faults = dict[str, str]


class Sign(NamedTuple):
    expected: str
    seen: str
    shows: Callable[[Reply], object]


def _ends_in_half_a_stop(reply: Reply) -> bool:
    """With a whole word of it, since any text may end in a stop string's first letter."""
    words = [stop.split() for stop in reply.asked.stop]
    return any(
        len(each) > 1 and reply.text.rstrip(",").endswith(each[0].rstrip(",")) for each in words
    )


# Checks report these, and one reply is enough to show them.
SIGNS = {
    "no-stop": Sign(
        "an end before the token cap",
        "it ran to the token cap",
        lambda reply: reply.finish_reason == "length",
    ),
    "stop-ignored": Sign(
        "an end before the stop string",
        "it holds a stop string",
        lambda reply: any(stop in reply.text for stop in reply.asked.stop),
    ),
    "stop-prefix-leak": Sign(
        "an end before the stop string",
        "it ends with the start of a stop string",
        _ends_in_half_a_stop,
    ),
    "logprobs-missing": Sign(
        "logprobs",
        "no logprobs came",
        lambda reply: reply.asked.wants_logprobs and reply.text and not reply.logprobs,
    ),
    "n-ignored": Sign(
        "n choices, each under its own index",
        "the number of choices is not n",
        lambda reply: len(reply.choices) != reply.asked.choices,
    ),
}


@dataclass(frozen=True)
class Probe:
    """A request, and the terms on which its reply is graded."""

    body: Json
    api: str
    expected: Expectation | None = None
    # The codes that the run held against it, and those that it let pass.
    charged: frozenset[str] = frozenset()
    excused: frozenset[str] = frozenset()
    ours: bool = True

    def faults(self, reply: Reply, was_planted: Callable[[str], bool]) -> Faults:
        if reply.failure:
            return dict([reply.failure])
        found = {
            code: message
            for code, message in scan(reply, was_planted, ours=self.ours)
            if code in self.charged
            or (code not in self.excused and finding(code, "").verdict == "fail")
        }
        for code, sign in SIGNS.items():
            if code in self.charged and sign.shows(reply):
                found[code] = f"{sign.seen}: {reply}"
        return found | self._miss(reply)

    def _miss(self, reply: Reply) -> Faults:
        if self.expected is None:
            return {}
        try:
            score = expectation.score(self.expected, reply)
        except (TimeoutError, RecursionError):
            return {"case-undecided": "its pattern or schema has no end"}
        if reply.finish_reason == "length" and not reply.text and not reply.calls:
            return {"budget-exhausted": "the token cap fell before any answer"}
        return {} if score else {MISS: f"expected {score.lacks}, got {reply}"}


def is_wrong(reply: Reply, faults: Faults) -> bool:
    """An answer came and is wrong, which is more than that none came."""
    return reply.ok and any(finding(code, "").verdict == "fail" for code in faults)
