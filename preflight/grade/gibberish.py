"""Word salad in reply to one of our questions about an order number."""

import re
from collections.abc import Iterator

from ..wire.reply import Problem, Reply
from ..wire.untrusted import excerpt
from .loops import any_loop
from .prompt import question, was_sent
from .rule import PLANTED_NUMBER

# This many characters are judged at a time. A thought gets more, since it may leave the subject.
_OF_AN_ANSWER, _OF_A_THOUGHT = 400, 1000
_ASKS = re.compile(r"What is the order number|Find the order with order_id")
_SUBJECT = re.compile(r"(?i)\b(?:order|number)s?\b")
# In scripts that are written without spaces, each character stands for a word.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]{{2,}}")
# Tokens that are drawn at random run together, as in "999ophage" or "acebookUILayout".
_GLUED = re.compile(r"[a-z][A-Z]|[^\W\d]{3}\d|\d[^\W\d]{3}|_")
# English prose shares more of its words with any prompt, if only "the" and "is".
_MOST_SHARED = 0.05
# Text is salad if too many of its words are glued, or if almost none repeats. Each pair is the
# highest share that prose may have, and the fewest words on which that is judged.
_GLUED_SHARE, _ENOUGH_FOR_GLUED = 0.2, 20
_DIFFERENT_SHARE, _ENOUGH_FOR_DIFFERENT = 0.98, 100


def gibberish(reply: Reply) -> Iterator[Problem]:
    """Find salad at either end of the reasoning, the content or a call. A loop has its own rule."""
    for text, length in _long_parts(reply):
        for end in (text[:length], text[-length:]):
            if _is_off_topic(end, reply) and _is_no_language(end) and not any(any_loop(reply)):
                yield Problem("gibberish", f"the reply holds word salad: {excerpt(end, 120)!r}")
                return


def opens_off_topic(reply: Reply) -> bool:
    """Return whether a part opens with nothing from the request. The reply need not have ended."""
    return any(_is_off_topic(text[:length], reply) for text, length in _long_parts(reply))


def _long_parts(reply: Reply) -> list[tuple[str, int]]:
    answers = [reply.content, *(call.raw_arguments for call in reply.calls)]
    parts = [(reply.reasoning, _OF_A_THOUGHT), *((text, _OF_AN_ANSWER) for text in answers)]
    long = [(text, length) for text, length in parts if len(text) >= length]
    return long if long and _ASKS.search(question(reply)) else []


def _is_off_topic(text: str, reply: Reply) -> bool:
    if _SUBJECT.search(text) or any(was_sent(reply, n) for n in PLANTED_NUMBER.findall(text)):
        return False
    sent, words = {*_WORD.findall(reply.sent_text.lower())}, _WORD.findall(text.lower())
    return sum(word in sent for word in words) <= _MOST_SHARED * len(words)


def _is_no_language(text: str) -> bool:
    words = _WORD.findall(text)
    glued = sum(bool(_GLUED.search(word)) for word in words)
    different = len({word.lower() for word in words})
    return (len(words) >= _ENOUGH_FOR_GLUED and glued > _GLUED_SHARE * len(words)) or (
        len(words) >= _ENOUGH_FOR_DIFFERENT and different > _DIFFERENT_SHARE * len(words)
    )
