"""Text that no healthy serve sends."""

import re
from collections.abc import Iterator

from ...wire.reply import Problem, Reply
from ...wire.untrusted import dumps, excerpt
from .calls import CALL_MARKUP

# Loops are looked for at both ends of a text, which bounds the cost of a huge one.
_WINDOW = 3000
_LOOP = re.compile(r"(.{2,120}?)\1{5,}", re.DOTALL)
_SHORTEST_LOOP = 60
_RUN = re.compile(r"([^\s\-=_*#.─━0~])\1{15,}|(\S)\2{199,}")
_BLANK_RUN = re.compile(r"\s{120,}|(?:\n[ \t\r]*){24,}")
_RULE = re.compile(r"[\s\-=_*#.|:+─━0,~]+")  # Tables, rules and zeroed arrays repeat by nature.

_THINK_TAG = re.compile(
    r"</?(?:\w+:)?(?:think|thinking|thought|reasoning)>|\[/?THINK\]|◁/?think▷"
    r"|<\|channel\|?>(?:analysis|thought)|<\|(?:begin|end)_of_thought\|>"
    r"|<\|(?:START|END)_THINKING\|>"
)
_CONTROL_TOKEN = re.compile(
    r"<[|｜][\w▁ :.-]{1,40}[|｜]?>|<\w{1,20}\|>|</s>|<s>(?!.*</s>)|\[/?INST\]|<</?SYS>>"
    r"|<(?:start_of_turn|end_of_turn|bos|eos|pad|unk|unused\d+|SPECIAL_\d+)>|\[(?:PAD\d*|gMASK)\]"
)
_ROLE_HEADER = re.compile(r"(?m)^(?:(?:user|assistant)\n|(?:### )?(?:User|Human|USER): )")
# In Maltese, Ġ is a capital letter: it starts a word, or stands among capitals.
_TOKENIZER_MARK = re.compile(
    r"(?<=[a-z\d.,:])Ġ\w|Ġ\w+Ġ|Ġ\d|Ċ(?![a-zċġħż])|▁[^\W\d]|<0x[0-9A-F]{2}>"
)


def scan_text(reply: Reply, asked: str) -> Iterator[Problem]:
    """What the request itself holds is never held against the reply."""
    arguments = [call.raw_arguments for call in reply.calls]
    everything = "\n".join([reply.reasoning, *arguments, reply.content])
    if loop := _find_loop([reply.content, reply.reasoning, *arguments], asked):
        yield Problem("repetition", f"the reply repeats itself: {excerpt(loop, 80)!r}")
    if any(_BLANK_RUN.search(text[-_WINDOW:]) for text in [reply.content, *arguments]):
        yield Problem("endless-whitespace", f"a long run of blanks follows {reply}")

    # A token cap can fall inside a character.
    uncut = everything.rstrip("\ufffd") if reply.finish_reason == "length" else everything
    answer = "" if _was_cut_at_a_marker(reply) else reply.text
    without_calls = CALL_MARKUP.sub("", answer) if reply.asked.tools else answer
    for code, pattern, text, place in [
        ("think-tag-leak", _THINK_TAG, answer, "content"),
        ("control-token-leak", _CONTROL_TOKEN, _THINK_TAG.sub("", without_calls), "content"),
        ("role-header-leak", _ROLE_HEADER, answer, "content"),
        ("tokenizer-marks", _TOKENIZER_MARK, everything, "reply"),
        ("replacement-character", re.compile("\ufffd"), uncut, "reply"),
    ]:
        for match in pattern.finditer(text[:100_000]):
            if not _is_in(asked, match[0]):
                around = text[max(0, match.start() - 40) : match.end() + 40]
                yield Problem(code, f"the {place} holds {match[0]!r}: {around!r}")
                break


def _was_cut_at_a_marker(reply: Reply) -> bool:
    """A parser can't yet tell what the marker opens, and some hand it over as content."""
    markers = (_THINK_TAG, _CONTROL_TOKEN)
    return reply.finish_reason == "length" and any(each.fullmatch(reply.text) for each in markers)


def _find_loop(texts: list[str], asked: str) -> str | None:
    for text in texts:
        for part in {text[:_WINDOW], text[-_WINDOW:]}:
            loops = [
                match[0]
                for match in _LOOP.finditer(part)
                if len(match[0]) >= _SHORTEST_LOOP and not _RULE.fullmatch(match[0])
            ]
            for loop in [*(match[0] for match in _RUN.finditer(part)), *loops]:
                if not _is_in(asked, loop):
                    return loop
    return None


def _is_in(asked: str, text: str) -> bool:
    return dumps(text)[1:-1] in asked
