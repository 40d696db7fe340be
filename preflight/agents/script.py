"""The task of a session: a trail of pages, each of which names the next one to read.

Every turn also holds a code, and the last question asks for all of them.
"""

import json
import random
from dataclasses import dataclass, field

from ..prompts.plant import Plant
from ..wire.reply import Reply
from ..wire.untrusted import Json

TOOL = "read_page"
TOOL_DESCRIPTION = "Return the text of one page of the notebook."
LISTING = (
    "List every code that this conversation has given, in the order in which they came, with "
    "commas between them. Reply with ONLY the numbers."
)
_TASK = (
    "Read the notebook with the tool. Each page tells you which call to make next, so keep going "
    "until a page gives the tally. Then reply with ONLY the tally."
)
# By the round's number: how many calls it has, if more than one.
_PARALLEL = {2: 2, 7: 4, 13: 2, 22: 3}
_FAILED, _WITH_IMAGE, _LARGE_EVERY = (3, 11, 19), (4,), 5


@dataclass(frozen=True)
class Step:
    """What the client sends in one turn, and what the model should do with it."""

    # This counts the tool rounds so far. `pages` are the results of the last one.
    rounds: int
    pages: list[str] = field(default_factory=list)
    # The model should call for the wanted pages, or give the tally, or else list the codes.
    wanted: list[str] = field(default_factory=list)
    tally: str | None = None
    is_large: bool = False

    @property
    def is_listing(self) -> bool:
        return not (self.wanted or self.tally)

    @property
    def result_kind(self) -> str:
        if self.rounds in _FAILED:
            return "failed_result"
        return "image_result" if self.rounds in _WITH_IMAGE else "result"

    @property
    def instruction(self) -> str:
        if self.is_listing:
            return LISTING
        calls = (f"Next, call {TOOL} with {json.dumps({'page': page})}." for page in self.wanted)
        said = f"The tally is {self.tally}." if self.tally else " ".join(calls)
        return said if self.pages else f"{_TASK} {said}"

    def is_done_by(self, reply: Reply) -> bool:
        if self.tally:
            return self.tally in reply.text
        return any(page in str(call) for call in reply.calls for page in self.wanted)


@dataclass(frozen=True)
class Code:
    value: str
    # The role of the turn that holds it, or "call", or "opening" for the client's own preamble.
    holder: str
    place: str

    def __str__(self) -> str:
        return f"The code is {self.value}."


class Script:
    """Its numbers have five digits. A model that invents one of six could seem to leak it."""

    def __init__(self, plant: Plant) -> None:
        self.rng = random.Random(plant.integer(0, 2**60))
        self.codes: list[Code] = []
        self._drawn = {""}
        self._filler = plant.filler()
        self._prose, self._rounds = self._filler.opening, 0

    def number(self) -> str:
        number = ""
        while number in self._drawn or number.startswith("0"):
            number = "".join(self.rng.sample("0123456789", 5))
        self._drawn.add(number)
        return number

    def code(self, holder: str, place: str) -> Code:
        self.codes.append(Code(self.number(), holder, place))
        return self.codes[-1]

    def prose(self, characters: int) -> str:
        """Return this much prose that the session has not used yet."""
        pieces, length = [self._prose], len(self._prose)
        while length < characters:
            pieces.append(self._filler.round(self._rounds))
            length, self._rounds = length + len(pieces[-1]), self._rounds + 1
        whole = "".join(pieces)
        self._prose = whole[characters:]
        return whole[:characters]

    def steps(self, tasks: list[int], *, parallel: bool, all_large: bool = False) -> list[Step]:
        """Return the steps of tasks that have these numbers of tool rounds."""
        steps: list[Step] = []
        rounds = 0
        for length in tasks:
            pages: list[str] = []
            for left in range(length, -1, -1):
                rounds += bool(pages)
                calls = _PARALLEL.get(rounds + 1, 1) if parallel else 1
                wanted = [self.number() for _ in range(calls if left else 0)]
                is_large = all_large or (bool(pages) and rounds % _LARGE_EVERY == 0)
                steps.append(Step(rounds, pages, wanted, None if left else self.number(), is_large))
                pages = wanted
        return steps


def tool_schema(like: Json) -> Json:
    """Return the schema of our tool, with the outer keywords that the client's own has."""
    kept = {key: like[key] for key in ("$schema", "additionalProperties") if key in like}
    return kept | {
        "type": "object",
        "properties": {"page": {"type": "string"}},
        "required": ["page"],
    }
