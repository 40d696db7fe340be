"""Replies that repeat themselves, or that run on in blanks."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..wire.reply import Problem, Reply
from ..wire.untrusted import excerpt
from .prompt import question, was_sent

# Loops are looked for at both ends of a text, which bounds the cost of a huge one.
_WINDOW = 3000
_LONGEST_UNIT, _FEWEST_REPEATS, _SHORTEST_LOOP = 120, 6, 60
# Every loop holds one of these probes, and the same characters again one unit later.
_PROBE, _STRIDE = 4, 8
_SHORTEST_RUN, _SHORTEST_RULE = 16, 200
_RULE = re.compile(r"[\s\-=_*#.|:+─━0,~]+")  # Tables, rules and zeroed arrays repeat by nature.
_RULE_CHARACTERS = "-=_*#.─━0~"
_BLANKS = re.compile(r"\s{24,}")
_LONGEST_BLANKS, _MOST_BLANK_LINES = 119, 23
_START_CHARACTERS, _LONGEST_TOKEN = 200, 12
_ASKS_FOR_REPEATS = re.compile(r"(?i)repeat|\btimes\b|forever|over and over|in a row")
# A healthy model may cause these once it writes past the end of its answer.
RAMBLING = {
    *("repetition", "endless-whitespace", "role-header-leak", "replacement-character"),
    *("control-token-leak", "think-tag-leak", "tokenizer-marks", "gibberish"),
}


class _Loop(NamedTuple):
    unit: str
    text: str


def any_loop(reply: Reply) -> Iterator[Problem]:
    arguments = [call.raw_arguments for call in reply.calls]
    for text in [reply.content, reply.reasoning, *arguments]:
        for window in {text[:_WINDOW], text[-_WINDOW:]}:
            yield from (_repetition(x) for x in _loops(window) if not was_sent(reply, x.text))
    for text in [reply.content, *arguments]:
        if any(map(_is_endless, _BLANKS.findall(text[-_WINDOW:]))):
            yield _endless_whitespace(reply)


def runaway_loop(reply: Reply) -> Iterator[Problem]:
    """Find a loop that reaches the cap or fills the reply. A user may have wanted any other."""
    written = [reply.reasoning, reply.content, *(call.raw_arguments for call in reply.calls)]
    last = next(filter(None, reversed(written)), "")[-_WINDOW:]
    was_cut = reply.finish_reason == "length"
    if was_cut and _is_endless(last[len(last.rstrip()) :]):
        yield _endless_whitespace(reply)
    if not was_cut and any(map(str.isalnum, last)):
        return
    for loop in _loops(last):
        is_the_end = last.rstrip().endswith(loop.text.rstrip())
        if is_the_end and not was_sent(reply, loop.text) and not _was_asked_for(loop, reply):
            yield _repetition(loop)


def is_all_loop(reply: Reply) -> bool:
    """Return whether the reply repeats one token from its start, which is no rambling."""
    start = "" if reply.calls else (reply.reasoning.strip() or reply.text)[:_START_CHARACTERS]
    period = start.find(start[:8], 1)
    return 0 < period <= _LONGEST_TOKEN and start[period:] == start[:-period]


def _was_asked_for(loop: _Loop, reply: Reply) -> bool:
    return _ASKS_FOR_REPEATS.search(question(reply)) is not None and (
        # The unit may start in the middle of a word, and twice the unit holds that word whole.
        any(word in loop.unit * 2 for word in re.findall(r"\w{2,}|[^\w\s.,:]", question(reply)))
    )


def _loops(text: str) -> Iterator[_Loop]:
    start, last_start = 0, len(text) - _PROBE
    while start < last_start:
        end = start + _STRIDE
        probe, limit = text[start : start + _PROBE], start + _LONGEST_UNIT + _PROBE
        again = text.find(probe, start + 1, limit)
        while again > 0:
            # In prose a probe often recurs, but almost never the whole unit.
            if text.startswith(unit := text[start:again], again):
                first, last = _extent(text, start, len(unit))
                if last - first >= max(_FEWEST_REPEATS * len(unit), _SHORTEST_RUN):
                    end = max(end, last - _PROBE)
                    if _is_garbage(loop := _Loop(unit, text[first:last])):
                        yield loop
                    break
            again = text.find(probe, again + 1, limit)
        start = end


def _extent(text: str, start: int, period: int) -> tuple[int, int]:
    """Return the bounds of the stretch around `start` that repeats with this period."""
    first, last = start, start + period
    while last < len(text) and text[last] == text[last - period]:
        last += 1
    while first and text[first - 1] == text[first - 1 + period]:
        first -= 1
    return first, last


def _is_garbage(loop: _Loop) -> bool:
    if len(loop.unit) > 1:
        return len(loop.text) >= _SHORTEST_LOOP and not _RULE.fullmatch(loop.text)
    shortest = _SHORTEST_RULE if loop.unit in _RULE_CHARACTERS else _SHORTEST_RUN
    return len(loop.text) >= shortest and not loop.unit.isspace()


def _is_endless(blanks: str) -> bool:
    return len(blanks) > _LONGEST_BLANKS or blanks.count("\n") > _MOST_BLANK_LINES


def _repetition(loop: _Loop) -> Problem:
    return Problem("repetition", f"the reply repeats itself: {excerpt(loop.text, 80)!r}")


def _endless_whitespace(reply: Reply) -> Problem:
    return Problem("endless-whitespace", f"a long run of blanks follows {reply}")
