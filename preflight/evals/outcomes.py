"""Describe an answer to a logged request, so that it can be held against the control's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..evidence.evals import Answer
from ..generate.json_paths import walk
from ..wire.untrusted import parse

ERROR = "an error"
_TIMES_AS_LONG = 4
_SHORT = 80
_LETTERS_READ = 200
_EAST_ASIAN = {"HIRAGANA": "CJK", "KATAKANA": "CJK"}
_WORD = re.compile(r"[^\W_]{3,}")


class Arguments(NamedTuple):
    """The words in the values of an answer's calls. Models differ in their keys and phrasing."""

    calls: int = 0
    words: frozenset[str] = frozenset()
    # These come from values without white space, such as ids, and the user's turn has them too.
    copied: frozenset[str] = frozenset()

    @classmethod
    def of(cls, answer: Answer, asked: frozenset[str]) -> "Arguments":
        leaves = (value for _, raw in answer.calls for _, value in walk(parse(raw)))
        values = [str(value) for value in leaves if type(value) in (str, int, float)]
        single = " ".join(value for value in values if len(value.split()) == 1)
        return cls(len(answer.calls), words_in(" ".join(values)), words_in(single) & asked)

    def departs_from(self, usual: "Arguments") -> bool:
        """Return whether a value that the user gave was replaced, or a number was left out."""
        lost = usual.copied - self.words
        has_number = any(map(str.isdigit, "".join(lost)))
        # One model may make at once the calls that another makes in turn.
        return self.calls == usual.calls and bool(lost and (has_number or self.words - usual.words))


def words_in(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.casefold()))


class Outcome(NamedTuple):
    flaws: frozenset[str]
    tools: frozenset[str]
    script: str | None
    length: int
    # Equal answers have an equal number here, and an error or an empty answer has 0.
    said: int
    arguments: Arguments

    @classmethod
    def of(cls, answer: Answer, asked: frozenset[str]) -> "Outcome":
        """`asked` has the words of the user's turn that was answered."""
        flaws = {ERROR} if answer.error else {*(answer.faults or ())}
        is_empty = bool(answer.error) or not (answer.text or answer.calls)
        if not answer.error and answer.finish_reason not in ("stop", "tool_calls", None):
            flaws.add("cut off")
        if is_empty and not flaws:
            flaws.add("empty-reply")
        tools = frozenset(name for name, _ in answer.calls)
        said = 0 if is_empty else hash((answer.text, answer.calls))
        arguments = Arguments.of(answer, asked)
        return cls(frozenset(flaws), tools, _script(answer.text), len(answer.text), said, arguments)

    def departures(self, usual: "Outcome") -> Iterator[str]:
        if ERROR in self.flaws | usual.flaws:
            return
        if self.tools and usual.tools:
            if self.tools != usual.tools:
                yield "another tool"
            elif self.arguments.departs_from(usual.arguments):
                yield "other arguments"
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
