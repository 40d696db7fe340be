"""What a healthy serve does too, and only a broken one does far more often than its peers."""

import unicodedata
from typing import NamedTuple

from ..wire.reply import Reply

REFUSED, HUNG_UP = "refused with a 4xx status", "given up by the client"
_LONG_PROMPT_CHARACTERS, _MOST_CHARACTERS_A_TOKEN = 8000, 8
_MOST_READ, _FEWEST_SCRIPTS = 2000, 3
_SAME_SCRIPT = {"HIRAGANA": "CJK", "KATAKANA": "CJK"}


class Trait(NamedTuple):
    """Its words complete "3 of 9 {among} {did}"."""

    among: str
    did: str
    # A backend's rate may be this much above its peers'. The fault limit applies if it is higher.
    margin: float = 0


WAS_REFUSED = Trait("requests", f"were {REFUSED}")
WAS_GIVEN_UP = Trait("requests", f"were {HUNG_UP}", 0.2)
_RAN_TO_CAP = Trait("replies", "ran to the token cap", 0.3)
_MADE_NO_CALL = Trait("replies with tools", "made no call", 0.3)
_WAS_CUT = Trait("long prompts", "were counted as too few tokens, as if cut", 0.2)
_MIXED_SCRIPTS = Trait("replies", "mixed three or more non-Latin scripts")

Traits = dict[Trait, bool]


def traits_of(reply: Reply) -> Traits:
    """Return each trait that the reply could have, and whether it does."""
    traits = {
        _RAN_TO_CAP: reply.finish_reason == "length",
        _MIXED_SCRIPTS: len(_scripts(reply.text[-_MOST_READ:])) >= _FEWEST_SCRIPTS,
    }
    if reply.asked.tools:
        traits[_MADE_NO_CALL] = not reply.calls
    characters = sum(len(turn.text) for turn in reply.asked.turns)
    if characters >= _LONG_PROMPT_CHARACTERS and reply.prompt_tokens:
        traits[_WAS_CUT] = characters > _MOST_CHARACTERS_A_TOKEN * reply.prompt_tokens
    return traits


def _scripts(text: str) -> set[str]:
    letters = (c for c in set(text) if c > "\u036f" and unicodedata.category(c) in ("Lo", "Ll"))
    names = {unicodedata.name(letter, "LATIN").split()[0] for letter in letters}
    return {_SAME_SCRIPT.get(name, name) for name in names} - {"LATIN"}
