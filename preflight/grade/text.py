"""Marks of the chat template or the tokenizer that have leaked into a reply."""

import re
from collections.abc import Iterator

from ..wire.reply import Problem, Reply
from .calls import CALL_MARKUP
from .families import FAMILIES
from .prompt import asks_about_markup, was_sent

_MOST_READ = 100_000
_THOUGHT_ENDING = 16
_CODE = re.compile(r"(?s)```.*?(?:```|\Z)|`[^`\n]+`")
_THINK_TAG = re.compile(
    r"</?(?:\w+:)?(?:think|thinking|thought|reasoning)>|◁/?think▷"
    r"|<\|(?:begin|end)_of_thought\|>|<\|(?:START|END)_THINKING\|>|"
    + "|".join(dict.fromkeys(family.thinking for family in FAMILIES if family.thinking))
)
_MARKERS = [marker for family in FAMILIES for marker in family.markers]
_OPEN_ENDING = re.compile(r"[<\[][^<>\[\]]*\Z")
_CLOSED_START = re.compile(r"[^<>\s]{3,40}>")
# A shorter start of a marker, such as "<th", may be anything, unless a call follows it.
_SHORTEST_FRAGMENT = 5
_CONTROL_TOKEN = re.compile(
    r"<[|｜][\w▁ :.-]{1,40}[|｜]?>|<\w{1,20}\|>|</s>|<s>(?!.*</s>)|\[/?INST\]|<</?SYS>>"
    r"|<(?:start_of_turn|end_of_turn|bos|eos|pad|unk|unused\d+|SPECIAL_\d+)>|\[(?:PAD\d*|gMASK)\]"
)
_ROLE_HEADER = re.compile(r"(?m)^(?:(?:user|assistant)\n|(?:### )?(?:User|Human|USER): )")
# In Maltese, Ġ is a capital letter: it starts a word, or stands among capitals.
_TOKENIZER_MARK = re.compile(
    r"Ġ(?<=[a-z\d.,:]Ġ)\w|Ġ\w+Ġ|Ġ\d|Ċ(?![a-zċġħż])|▁[^\W\d]|<0x[0-9A-F]{2}>"
)
_REPLACEMENT = re.compile("\ufffd")


def any_marker(reply: Reply) -> Iterator[Problem]:
    yield from _markers(reply, reply.text, _everything(reply))
    yield from _first("role-header-leak", _ROLE_HEADER, reply.text, reply, "content")


def leaked_markers(reply: Reply) -> Iterator[Problem]:
    """Find leaked markers, except in code or in an answer to a question about markers."""
    if asks_about_markup(reply):
        # An answer names a token after a space or a quote. A leaked one follows the last word.
        last = [*_CONTROL_TOKEN.finditer(reply.text, max(0, len(reply.text) - 60))][-1:]
        for token in (token for token in last if token.end() == len(reply.text)):
            is_attached = reply.text[: token.start()][-1:] not in " \n`'\"(:"
            if is_attached and len(_CONTROL_TOKEN.findall(reply.text[-_MOST_READ:])) == 1:
                yield from _markers(reply, reply.text[-80:], "")
        return
    prose = _CODE.sub("", reply.text[:_MOST_READ])
    # In HTML, this pair strikes text through.
    prose = prose.replace("</s>", "").replace("<s>", "") if "<s>" in prose[1:] else prose
    yield from _markers(reply, prose, _CODE.sub("", _everything(reply)[:_MOST_READ]))


def unmarked_thought(reply: Reply) -> Iterator[Problem]:
    """Find a thought in the content whose marker a parser has removed, and logprobs still list."""
    if reply.reasoning or not reply.logprobs or _THINK_TAG.search(reply.content):
        return
    written = "".join(entry.token for entry in reply.logprobs)
    for marker in _THINK_TAG.finditer(written):
        ending = written[: marker.start()].strip()[-_THOUGHT_ENDING:]
        if len(ending) == _THOUGHT_ENDING and ending in reply.content:
            seen = f"the content holds what the model wrote before {marker[0]!r}: {reply}"
            yield Problem("reasoning-in-content", seen)
            return


def marker_fragment(reply: Reply) -> Iterator[Problem]:
    """Find the start of a marker at the end of the content, where nothing cut the reply short."""
    if reply.finish_reason == "length" or not (ending := _OPEN_ENDING.search(reply.text[-40:])):
        return
    fragment = ending[0]
    rests = [marker.removeprefix(fragment) for marker in _MARKERS if marker.startswith(fragment)]
    stops = [stop for stop in reply.asked.stop if stop and isinstance(stop, str)]
    was_stopped = any(rest.startswith(stop) for rest in rests for stop in stops)
    is_telling = reply.calls or len(fragment) >= _SHORTEST_FRAGMENT
    if rests and is_telling and not was_stopped and not asks_about_markup(reply):
        seen = f"the content ends in {fragment!r}, the start of a marker: {reply.text[-80:]!r}"
        yield Problem("marker-fragment-leak", seen)


def marker_tail(reply: Reply) -> Iterator[Problem]:
    """Find the end of a marker at the start of the content, unless it continues a prefill."""
    if not (tail := _CLOSED_START.match(reply.text)) or asks_about_markup(reply):
        return
    is_prefill = any(turn.role == "assistant" for turn in reply.asked.turns[-1:])
    if not is_prefill and any(marker.endswith(tail[0]) for marker in _MARKERS):
        seen = f"the content starts with {tail[0]!r}, the end of a marker: {reply.text[:80]!r}"
        yield Problem("marker-fragment-leak", seen)


def _everything(reply: Reply) -> str:
    arguments = (call.raw_arguments for call in reply.calls)
    text = "\n".join([reply.reasoning, *arguments, reply.text])
    # A token cap can fall inside a character.
    return text.rstrip("\ufffd") if reply.finish_reason == "length" else text


def _markers(reply: Reply, answer: str, everything: str) -> Iterator[Problem]:
    rest = CALL_MARKUP.sub("", answer) if reply.asked.tools else answer
    if _THINK_TAG.search(answer, 0, _MOST_READ):
        yield from _first("think-tag-leak", _THINK_TAG, answer, reply, "content")
        rest = _THINK_TAG.sub("", rest)
    yield from _first("control-token-leak", _CONTROL_TOKEN, rest, reply, "content")
    # DeepSeek's control tokens are spelled with the tokenizer's mark for a space.
    unmarked = _CONTROL_TOKEN.sub("", everything) if "▁" in everything else everything
    yield from _first("tokenizer-marks", _TOKENIZER_MARK, unmarked, reply, "reply")
    yield from _first("replacement-character", _REPLACEMENT, everything, reply, "reply")


def _first(code: str, mark: re.Pattern[str], text: str, reply: Reply, place: str) -> list[Problem]:
    """Report the first match, ignoring any that the request itself contains."""
    for match in mark.finditer(text, 0, _MOST_READ):
        if not was_sent(reply, match[0]):
            around = text[max(0, match.start() - 40) : match.end() + 40]
            return [Problem(code, f"the {place} holds {match[0]!r}: {around!r}")]
    return []
