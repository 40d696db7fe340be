"""What can be held against an answer of which nothing is expected."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..evidence.evals import Answer
from ..wire import untrusted
from ..wire.request import Request, ToolCall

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

    @classmethod
    def of(cls, request: Request, answer: Answer) -> "Outcome":
        tools = frozenset(name for name, _ in answer.calls)
        return cls(
            frozenset(_flaws(request, answer)), tools, _script(answer.text), len(answer.text)
        )

    def faults(self, usual: "Outcome") -> frozenset[str]:
        """Its own flaws, and how it departs from the control's first answer."""
        if ERROR in self.flaws | usual.flaws:
            return self.flaws
        return self.flaws | frozenset(self._departures(usual))

    def _departures(self, usual: "Outcome") -> Iterator[str]:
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


def _flaws(request: Request, answer: Answer) -> Iterator[str]:
    if answer.error:
        yield ERROR
        return
    if answer.finish_reason not in ("stop", "tool_calls", None):
        yield "cut off"
    if not (answer.text or answer.calls):
        yield "empty"
    if any(ToolCall(raw_arguments=raw).arguments is None for _, raw in answer.calls):
        yield "invalid arguments"
    if request.format and not answer.calls and untrusted.parse(answer.text) is None:
        yield "invalid JSON"


def _script(text: str) -> str | None:
    """That of most of its letters. A letter's name in Unicode begins with it."""
    letters = filter(str.isalpha, text[:_LETTERS_READ])
    names = (unicodedata.name(letter, "?").split()[0] for letter in letters)
    counts = Counter(_EAST_ASIAN.get(name, name) for name in names)
    return counts.most_common(1)[0][0] if counts else None
