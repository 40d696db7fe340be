"""A suite that tests whether to call a tool, which one, and with which arguments."""

import json
import random
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from preflight_corpora import phrases

from ...wire.untrusted import Json
from ..samples import asking, function, texts
from .base import Draw, Question, generated

# Each level sets how many tools there are, their arguments, and the calls that a question needs.
_LEVELS = [(2, 1, 1), (5, 2, 1), (10, 4, 1), (20, 6, 1), (36, 6, 3)]
_QUESTIONS_A_SET = 10


class _Argument(NamedTuple):
    schema: Json
    # This draws what the user says, and the value that it means.
    draw: Callable[[random.Random], tuple[str, object]]


@generated("tools", len(_LEVELS))
def tools(draw: Draw, index: int, rng: random.Random) -> Question:
    offered, width, calls = _LEVELS[draw.level - 1]
    words, arguments = texts()["tools"], dict(list(_ARGUMENTS.items())[:width])
    set_rng = random.Random(f"{draw.seed}:tools:{index // _QUESTIONS_A_SET}")
    actions = set_rng.sample(list(product(words["verbs"], words["objects"])), offered)
    schemas = {name: argument.schema for name, argument in arguments.items()}
    opening = draw.openings.keep(tools=[function(*action, schemas) for action in actions])
    if index % 4 == 3:
        verb, thing = rng.choice(actions)
        said = rng.choice(words["no_call"]).format(verb=verb, object=thing)
        return Question(asking(said), {"no_call": True, "regex": r"\w"}, "no call", 48, opening)
    lines, wanted = [], []
    for verb, thing in rng.sample(actions, calls):
        drawn = {name: argument.draw(rng) for name, argument in arguments.items()}
        lines.append(f"Please {verb} the {thing} with {', '.join(s for s, _ in drawn.values())}.")
        values = {name: value for name, (_, value) in drawn.items()}
        wanted.append({"name": f"{verb}_{thing}", "arguments": values})
    if calls > 1:
        lines.append("Make all of these calls at once.")
    expected = " ".join(f"{call['name']}({json.dumps(call['arguments'])})" for call in wanted)
    room = 128 + 48 * width * calls
    return Question(asking(" ".join(lines)), {"calls": wanted}, expected, room, opening)


def _id(rng: random.Random) -> tuple[str, object]:
    value = f"{rng.choice('BDFHKMRT')}{rng.randint(10_000, 99_999)}"
    return f"id {value}", value


def _quantity(rng: random.Random) -> tuple[str, object]:
    value = rng.randint(2, 99)
    return f"quantity {value}", value


def _due(rng: random.Random) -> tuple[str, object]:
    day, month, year = rng.randint(1, 28), rng.randint(1, 12), rng.randint(2031, 2039)
    said = f"due on {day} {texts()['tools']['months'][month - 1]} {year}"
    return said, f"{year}-{month:02}-{day:02}"


def _notify(rng: random.Random) -> tuple[str, object]:
    said, value = rng.choice(list(texts()["tools"]["notify"].items()))
    return said, value


def _lines(rng: random.Random) -> tuple[str, object]:
    cents = {thing: rng.randint(101, 9999) for thing in rng.sample(phrases()["things"], 2)}
    said = " and then ".join(f"{thing} at {cents[thing] / 100:.2f} euros" for thing in cents)
    return f"the lines {said}", [{"item": thing, "cents": price} for thing, price in cents.items()]


def _note(rng: random.Random) -> tuple[str, object]:
    a, b = rng.sample(phrases()["things"], 2)
    value = f'"{a}" in C:\\new\\{b}, 00{rng.randint(1, 9)}'
    return f"and as its note exactly what is between the bars: |{value}|", value


_LINE = {"item": {"type": "string"}, "cents": {"type": "integer", "description": "The price."}}
_ARGUMENTS = {
    "id": _Argument({"type": "string"}, _id),
    "quantity": _Argument({"type": "integer"}, _quantity),
    "due": _Argument({"type": "string", "description": "As YYYY-MM-DD."}, _due),
    "notify": _Argument({"type": "string", "enum": ["email", "phone", "post", "nobody"]}, _notify),
    "lines": _Argument(
        {"type": "array", "items": {"type": "object", "properties": _LINE, "required": [*_LINE]}},
        _lines,
    ),
    "note": _Argument({"type": "string"}, _note),
}
