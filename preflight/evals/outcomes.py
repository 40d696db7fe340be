"""Describe an answer to a logged request, so that it can be held against the control's."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..evidence.evals import Answer

ERROR = "an error"
_TIMES_AS_LONG = 4
_SHORT = 80
_LETTERS_READ = 200
_EAST_ASIAN = {"HIRAGANA": "CJK", "KATAKANA": "CJK"}


class Outcome(NamedTuple):
    flaws: frozenset[str]
    tools: frozenset[str]
    script: str | None
    length: int
    # Equal answers have an equal number here, and an error or an empty answer has 0.
    said: int

    @classmethod
    def of(cls, answer: Answer) -> "Outcome":
        flaws = {ERROR} if answer.error else {*(answer.faults or ())}
        is_empty = bool(answer.error) or not (answer.text or answer.calls)
        if not answer.error and answer.finish_reason not in ("stop", "tool_calls", None):
            flaws.add("cut off")
        if is_empty and not flaws:
            flaws.add("empty-reply")
        tools = frozenset(name for name, _ in answer.calls)
        said = 0 if is_empty else hash((answer.text, answer.calls))
        return cls(frozenset(flaws), tools, _script(answer.text), len(answer.text), said)

    def departures(self, usual: "Outcome") -> Iterator[str]:
        if ERROR in self.flaws | usual.flaws:
            return
        if self.tools and usual.tools:
            if self.tools != usual.tools:
                yield "another tool"
        elif self.tools or usual.tools:
            yield "a call in place of words" if self.tools else "no call"
        else:
            if self.script and usual.script and self.script != usual.script:
                yield "another script"
            shorter, longer = sorted([self.length, usual.length])
            if longer > max(_TIMES_AS_LONG * shorter, _SHORT):
                yield "far longer" if self.length == longer else "far shorter"


def faults_of(outcomes: Sequence[Outcome], usual: Outcome) -> frozenset[str]:
    """Return the flaws of every pass, and how the last departs from the control's first."""
    return frozenset(outcomes[-1].departures(usual)).union(*(own.flaws for own in outcomes))


def _script(text: str) -> str | None:
    """Return the script of most letters. A letter's name in Unicode begins with its script."""
    letters = filter(str.isalpha, text[:_LETTERS_READ])
    names = (unicodedata.name(letter, "?").split()[0] for letter in letters)
    counts = Counter(_EAST_ASIAN.get(name, name) for name in names)
    return counts.most_common(1)[0][0] if counts else None
