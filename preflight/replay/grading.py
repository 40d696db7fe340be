"""What can be held against one reply, with no check at hand: the scan, and an expectation."""

from collections.abc import Callable
from dataclasses import dataclass

from ..config.cases import Expectation
from ..evidence.codes import finding
from ..gate import expectation
from ..gate.scan import scan
from ..wire.reply import Reply
from ..wire.untrusted import Json

# Stands among a reply's codes where it lacks what was expected.
MISS = "expectation"
# By code, or MISS: what was seen.
Faults = dict[str, str]

# Checks report these, and one reply is enough to show them.
_SIGNS: dict[str, tuple[str, Callable[[Reply], object]]] = {
    "no-stop": ("it ran to the token cap", lambda reply: reply.finish_reason == "length"),
    "stop-ignored": (
        "it holds a stop string",
        lambda reply: any(stop in reply.text for stop in reply.asked.stop),
    ),
    "logprobs-missing": (
        "no logprobs came",
        lambda reply: reply.asked.wants_logprobs and reply.text and not reply.logprobs,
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

    def faults(self, reply: Reply, was_planted: Callable[[str], bool]) -> Faults:
        if reply.failure:
            return dict([reply.failure])
        found = {
            code: message
            for code, message in scan(reply, was_planted)
            if code in self.charged
            or (code not in self.excused and finding(code, "").verdict == "fail")
        }
        if reply.streamed and "stream_options" not in reply.request and self.api == "chat":
            found.pop("usage-missing", None)
        for code, (seen, shows) in _SIGNS.items():
            if code in self.charged and shows(reply):
                found[code] = f"{seen}: {reply}"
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
