"""Say what is wrong with one reply of a soak. Whose fault that is, is decided later."""

import re
from collections.abc import Collection
from typing import NamedTuple

from ..evidence.soak import Step
from ..grade.crossing import foreign_values
from ..grade.loops import RAMBLING
from ..grade.rules import MAY_BE_SLIPS
from ..send.sample import Sample
from ..send.substitutes import CACHED
from ..wire.exchange import ABANDONED
from ..wire.reply import Reply
from ..wire.untrusted import excerpt
from .prompts import Written

# A model can cause these by itself. Any other symptom is a finding code that no model can cause.
WRONG, MISCOUNTED, GARBLED, LEAK = "wrong", "miscounted", "garbled", "cross-request-leak"
SLIPS = (WRONG, MISCOUNTED, GARBLED, LEAK)

# A word with letters of another script, or with no letter or digit that is not Markdown either.
_ODD_WORD = re.compile(r".*[^\W\0-\u024f].*|(?!(?:[-–—…&|]|\.{3,4},?|[*#`]{1,3})$)[\W_]+")
_NEXT_NUMBER = re.compile(r"[\s,]*(\d+)")
_FEWEST_COUNTED = 5
_WINDOW = 300


class Symptom(NamedTuple):
    name: str
    seen: str
    # For a count, this is about how many tokens were right before it went wrong.
    depth: int = 0


def symptom_of(
    step: Step, written: Written, reply: Reply, planted: Collection[str], waived: Collection[str]
) -> Symptom | None:
    """Grade a reply. One that was cancelled is graded as far as it came."""

    def is_foreign(value: str) -> bool:
        return value in planted and not any(_is_miscopy(value, own) for own in written.values)

    if reply.failure == ABANDONED:
        found = [*foreign_values(reply, is_foreign)]
    else:
        found = Sample(reply, was_planted=is_foreign).faults
    excused = MAY_BE_SLIPS | RAMBLING if step.task == "ramble" else MAY_BE_SLIPS
    # A response cache may answer a repeated request, and that says nothing about the serve.
    found = [problem for problem in found if problem.code not in (*waived, CACHED)]
    if certain := [problem for problem in found if problem.code not in excused]:
        return Symptom(*certain[0])
    if step.task == "ramble" or (reply.failure and step.task != "count"):
        return None
    if step.task == "count" and (start := reply.text.find(written.expected)) >= 0:
        return _grade_count(reply, start, int(written.expected))
    is_right = step.task != "recall" or written.expected in reply.text
    if (
        is_right
        and not found
        and len(reply.text.split()) <= _FEWEST_COUNTED
        and step.task == "recall"
    ):
        return None
    text = reply.text or reply.reasoning[-_WINDOW:]
    is_lost = not text and reply.ok and reply.asked.is_greedy and reply.finish_reason == "stop"
    if is_lost or (_is_garbage(text) and (reply.text or not any(map(str.isalnum, text)))):
        return Symptom(GARBLED, f"it said {excerpt(text)!r}")
    if step.task == "recall" and (found or not (is_right or reply.ended_in_thought)):
        return Symptom(
            WRONG, found[0].message if found else f"for {written.expected} it said {reply}"
        )
    return None


def tokens_in(reply: Reply) -> int:
    """Return the answer's length. A stream that was cut has no usage."""
    return reply.output_tokens or max(len(reply.delta_times), len(reply.logprobs))


def _grade_count(reply: Reply, start: int, first: int) -> Symptom | None:
    """A model may stop a count, abridge it or never begin it. It may not lose its place."""
    text, at, number = reply.text, start, first
    while (match := _NEXT_NUMBER.match(text, at)) and match[1] == str(number):
        at, number = match.end(), number + 1
    rest = text[at : at + _WINDOW].lstrip(", \n")
    if number - first < _FEWEST_COUNTED or str(number).startswith(rest):
        return None
    depth = tokens_in(reply) * (len(reply.reasoning) + at) // len(reply.reasoning + text)
    seen = f"after about {depth:,} tokens, {number - 1} is followed by {excerpt(rest, 80)!r}"
    if len(rest) > _FEWEST_COUNTED and _is_garbage(rest):
        return Symptom(GARBLED, seen, depth)
    has_ended = reply.finish_reason == "stop" and len(rest) < _WINDOW // 2
    return Symptom(MISCOUNTED, seen, depth) if match or not has_ended else None


def _is_garbage(text: str) -> bool:
    """Return whether no model would write this in reply to our plain English questions."""
    words = text[:_WINDOW].split()
    odd = sum(bool(_ODD_WORD.fullmatch(word)) for word in words)
    is_a_loop = re.search(r"(?s)(\D{1,12}?)\1{11}", " ".join(words)) is not None
    return is_a_loop or 0 < odd == len(words) or odd >= max(2, len(words) / 6)


def _is_miscopy(value: str, own: str) -> bool:
    return sorted(value) == sorted(own) or sum(map(str.__eq__, value, own)) >= len(own) - 2
