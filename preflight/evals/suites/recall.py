"""A suite that asks for keys among look-alikes, in one long prefix that the serve can cache."""

import random
from functools import lru_cache
from typing import NamedTuple

from ...wire.untrusted import Json
from ..samples import asking, texts
from .base import Draw, Question, generated

# Each level sets how many lockers are listed, and how many one question asks for.
_LEVELS = [(2, 1), (6, 1), (20, 1), (60, 2), (200, 4), (800, 6)]
# Answers on one list tend to go wrong together, so each list has only so many questions.
_MOST_QUESTIONS = 100
_ENGLISH = {
    "fact": "The code for locker {key} is {value}.",
    "recall": "What is the code for locker {key}?",
}


class _Locker(NamedTuple):
    key: str
    code: str
    language: Json


@generated("recall", len(_LEVELS))
def recall(draw: Draw, index: int, rng: random.Random) -> Question:
    listed, wanted = _LEVELS[draw.level - 1]
    number, turn = divmod(index, min(listed, _MOST_QUESTIONS))
    lockers, text = _list(f"{draw.seed}:recall:{number}", listed, draw.level > 1)
    first = lockers[turn]
    asked = [first, *rng.sample(lockers[:turn] + lockers[turn + 1 :], wanted - 1)]
    questions = " ".join(first.language["recall"].format(key=locker.key) for locker in asked)
    codes = [locker.code for locker in asked]
    # In order, and with no other code, so that reading the list out is no answer.
    gap = r"(?:(?!\d{6}).)*"
    pattern = rf"(?s)\A{gap}{gap.join(codes)}(?!\d)"
    return Question(
        asking(f"\n\n{questions}"),
        {"regex": pattern},
        ", ".join(codes),
        answer_tokens=24 + 40 * wanted,
        opening=draw.openings.keep(text),
    )


@lru_cache(maxsize=2)
def _list(seed: str, count: int, is_mixed: bool) -> tuple[list[_Locker], str]:
    """Return the lockers in the order in which they are asked for, and the text that lists them."""
    rng = random.Random(seed)
    others = list(texts()["languages"].values())
    # Keys are drawn from a narrow range, so that most differ in one digit.
    letter, lowest = rng.choice("BDFHKMRT"), rng.randint(100, 900)
    keys = rng.sample(range(lowest, lowest + 2 * count), count)
    codes = rng.sample(range(100_000, 1_000_000), count)
    lockers = [
        _Locker(
            f"{letter}{key}",
            str(code),
            rng.choice(others) if is_mixed and rng.random() < 1 / 4 else _ENGLISH,
        )
        for key, code in zip(keys, codes, strict=True)
    ]
    facts = [language["fact"].format(key=key, value=code) for key, code, language in lockers]
    return lockers, "\n".join(rng.sample(facts, count))
