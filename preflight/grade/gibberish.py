"""Word salad in reply to one of our questions about an order number."""

import re
from collections.abc import Iterator

from ..wire.reply import Problem, Reply
from ..wire.untrusted import excerpt
from .loops import any_loop
from .prompt import question, was_sent
from .rule import PLANTED_NUMBER

# An answer gets to its subject within this many characters. A thought may have a longer preamble.
_ANSWER_OPENING, _THOUGHT_OPENING = 400, 1000
_ASKS = re.compile(r"What is the order number|Find the order with order_id")
_SUBJECT = re.compile(r"(?i)\b(?:order|number)s?\b")
_WORD = re.compile(r"\w{2,}")
# Any English prose shares more of its words with the question, if only "the" and "is".
_SHARED_WORDS = 0.05


def gibberish(reply: Reply) -> Iterator[Problem]:
    """Find a reply that is off the topic and is no loop, which has its own rule."""
    if is_off_topic(reply) and not any(any_loop(reply)):
        written = excerpt(" ".join(_parts(reply)).strip(), 120)
        yield Problem("gibberish", f"the reply has nothing to do with the question: {written!r}")


def is_off_topic(reply: Reply) -> bool:
    """Judge the reply by its opening alone, so that it need not have ended."""
    length, parts = _THOUGHT_OPENING if reply.reasoning else _ANSWER_OPENING, _parts(reply)
    if sum(map(len, parts)) < length or not _ASKS.search(asked := question(reply)):
        return False
    opening = " ".join(part[:length] for part in parts)
    if _SUBJECT.search(opening) or any(was_sent(reply, n) for n in PLANTED_NUMBER.findall(opening)):
        return False
    known, words = {*_WORD.findall(asked.lower())}, _WORD.findall(opening.lower())
    return sum(word in known for word in words) <= _SHARED_WORDS * len(words)


def _parts(reply: Reply) -> list[str]:
    return [reply.reasoning, reply.content, *(call.raw_arguments for call in reply.calls)]
