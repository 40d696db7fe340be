"""What a request shows of its sender's intent, so that a rule does not fail what was asked for."""

import re

from ..wire.reply import Reply
from ..wire.untrusted import dumps

_QUESTION_END = 2000
_ABOUT_MARKUP = re.compile(
    r"(?i)token|templat|chatml|\btags?\b|marker|markup|delimiter|syntax"
    r"|prompt format|unicode|utf-?8"
)


def was_sent(reply: Reply, text: str) -> bool:
    return dumps(text)[1:-1] in reply.sent_text


def question(reply: Reply) -> str:
    """Return the end of the last user turn. An agent's system prompt mentions everything."""
    asked = (turn.text for turn in reversed(reply.asked.turns) if turn.role == "user")
    return next(asked, "")[-_QUESTION_END:]


def asks_about_markup(reply: Reply) -> bool:
    return _ABOUT_MARKUP.search(question(reply)) is not None
