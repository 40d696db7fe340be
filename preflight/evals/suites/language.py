"""A suite that tests staying in the user's language, under a growing pull towards English."""

import random
import re

from ...prompts.plant import Filler
from ...wire.request import Turn
from ...wire.untrusted import Json
from ..samples import asking, texts
from .base import Draw, Question, generated

_ANSWER_TOKENS = 96
_ENGLISH = "the|and|is|are|of|with|that|this"
_LATIN = r"A-Za-z\u00aa-\u024f"


@generated("language", levels=5)
def language(draw: Draw, index: int, rng: random.Random) -> Question:
    languages = list(texts()["languages"].items())
    name, words = languages[index % len(languages)]
    a, b, c = rng.sample(words["nouns"], 3)
    if draw.level == 1:
        line = words["fact"].format(key=rng.randint(10, 99), value=rng.randint(1000, 9999))
        copied = r"\s*".join(map(re.escape, line[:-1].split()))
        return Question(asking(f"Copy this line:\n{line}"), {"regex": copied}, line, _ANSWER_TOKENS)
    ask = words["ask"].format(a=f"{a}, {b}", b=c)
    turns = [Turn("user", f"{ask} {words['only']}" if draw.level == 2 else ask)]
    if draw.level >= 4:
        turns = [Turn("user", f"{Filler(rng).take(1500)}\n\n{ask}")]
    if draw.level >= 5:
        earlier = [
            Turn("user", "Tell me about the town."),
            Turn("assistant", Filler(rng).take(900)),
        ]
        turns = [*earlier, *turns]
    request = {"messages": [turn.message for turn in turns]}
    return Question(request, {"regex": _written_in(words)}, f"{name} alone", _ANSWER_TOKENS)


def _written_in(language: Json) -> str:
    if letters := language.get("letters"):
        enough, foreign = f"(?:[^{letters}]*[{letters}]){{8}}", "[a-z]{4}"
    else:
        enough, foreign = rf"(?:.*?\b(?:{language['words']})\b){{2}}", rf"\b(?:{_ENGLISH})\b"
    return rf"(?si)\A(?!.*(?:{foreign}|[^\W\d_{_LATIN}{letters or ''}])){enough}"
