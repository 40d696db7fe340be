"""Grade a reply against an expectation. Both are data, so a stored sample can be regraded."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ..config.cases import Expectation, ExpectedCall
from ..wire.reply import Reply
from .matching import Matcher


@dataclass(frozen=True)
class Score:
    """A score is true if the reply had everything that was expected."""

    lacks: str | None

    def __bool__(self) -> bool:
        return self.lacks is None


def describe(expected: Expectation) -> str:
    return " and ".join(words for words, _ in _demands(expected))


def score(expected: Expectation, reply: Reply) -> Score:
    """Grade a reply. An endless pattern or schema raises TimeoutError or RecursionError."""
    if not reply.ok:
        return Score("a reply")
    if reply.ended_in_thought:
        return Score("an answer")  # Saying nothing would meet an expectation that only forbids.
    return Score(next((words for words, holds in _demands(expected) if not holds(reply)), None))


def _demands(expected: Expectation) -> Iterator[tuple[str, Callable[[Reply], bool]]]:
    matcher = Matcher()
    for part in expected.contains:
        yield part if part.isalnum() else repr(part), partial(_says, part, True)
    for part in expected.not_contains:
        yield f"no {part!r}", partial(_says, part, False)
    if pattern := expected.regex:
        yield f"a match of {pattern!r}", lambda reply: matcher.finds(pattern, reply.text)
    if schema := expected.json_schema:
        yield "JSON that fits the schema", partial(_fits, matcher, schema)
    if call := expected.tool_call:
        yield _spelled(call), partial(_has_call, call)
    if calls := expected.calls:
        yield " and ".join(map(_spelled, calls)), partial(_has_only, calls)


def _says(part: str, wanted: bool, reply: Reply) -> bool:
    return (part in reply.text) == wanted


def _fits(matcher: Matcher, schema: dict[str, object], reply: Reply) -> bool:
    try:
        answer = json.loads(reply.text)
    except (ValueError, RecursionError):
        return False
    return matcher.fits(schema, answer)


def _has_call(wanted: ExpectedCall, reply: Reply) -> bool:
    """Return whether one of the calls has at least these arguments."""
    made = [call.arguments or {} for call in reply.calls if call.name == wanted.name]
    return any(
        all(_same(call.get(key, ...), value) for key, value in wanted.arguments.items())
        for call in made
    )


def _has_only(wanted: tuple[ExpectedCall, ...], reply: Reply) -> bool:
    """Return whether exactly these calls were made, in any order."""
    left = list(reply.calls)
    for wanted_call in wanted:
        same = (
            c
            for c in left
            if c.name == wanted_call.name and _same(c.arguments, wanted_call.arguments)
        )
        if (call := next(same, None)) is None:
            return False
        left.remove(call)
    return not left


def _same(got: object, wanted: object) -> bool:
    if isinstance(got, dict) and isinstance(wanted, dict):
        return got.keys() == wanted.keys() and all(_same(got[key], wanted[key]) for key in got)
    # To Python, True == 1.
    return got == wanted and isinstance(got, bool) == isinstance(wanted, bool)


def _spelled(call: ExpectedCall) -> str:
    return f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})"
