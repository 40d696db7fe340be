"""Grade one reply without its check: by the rules, and by its stored expectation."""

from collections.abc import Callable
from dataclasses import dataclass

from ..config.cases import Expectation
from ..evidence.codes import finding
from ..grade import expectation
from ..send.sample import Sample
from ..wire.reply import Reply
from ..wire.untrusted import Json

# This stands among a reply's codes if the reply lacks what was expected.
MISS = "expectation"
# This holds a message for each code that was found, or for MISS.
Faults = dict[str, str]
# For these codes the request itself is the expectation, and an example describes it so.
EXPECTED = {
    "no-stop": "an end before the token cap",
    "stop-ignored": "an end before the stop string",
    "stop-prefix-leak": "an end before the stop string",
    "logprobs-missing": "logprobs",
    "n-ignored": "n choices, each under its own index",
}


@dataclass(frozen=True)
class Probe:
    """A request, and the terms on which its reply is graded."""

    body: Json
    api: str
    expected: Expectation | None = None
    # The run counted the first codes against this request, and let the others pass.
    charged: frozenset[str] = frozenset()
    excused: frozenset[str] = frozenset()
    ours: bool = True

    def faults(self, reply: Reply, was_planted: Callable[[str], bool]) -> Faults:
        if reply.failure:
            return dict([reply.failure])
        sample = Sample(reply, ours=self.ours, was_planted=was_planted)
        found = {
            code: message
            for code, message in [*sample.problems, *sample.breaches]
            if code in self.charged
            or (code not in self.excused and finding(code, "").verdict == "fail")
        }
        if "no-stop" in self.charged and reply.finish_reason == "length":
            found["no-stop"] = f"it ran to the token cap: {reply}"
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
    """Return whether an answer came and is wrong, as opposed to no answer at all."""
    return reply.ok and any(finding(code, "").verdict == "fail" for code in faults)
