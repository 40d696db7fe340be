"""Write the request of a step. Its text depends only on the step, the seed and a salt."""

import random
from dataclasses import dataclass

from preflight_corpora import phrases

from ..evidence.soak import Sizing, Step
from ..prompts.plant import Filler, Needles, Plant
from ..send.target import Target
from ..wire.request import Request, Turn
from ..wire.untrusted import Json

# Values come from a small set, so that an invented number is seldom taken for a leaked one.
VALUES = 512
# Each of these is one token in the usual vocabularies, so a count of words is a count of tokens.
_WORDS = """
    red blue green black white old new big small long short light dark day night sun moon star sea
    river tree stone wind rain fire water house door road town field hill bird fish dog cat book
    paper glass table
""".split()  # noqa: SIM905
_OPENING_WORDS = 6
_TURN_TOKENS = 24
_PROSE = "Write one sentence about a person in this notebook."


@dataclass(frozen=True)
class Written:
    request: Request
    # The value that answers it, or the first number of its count.
    expected: str
    # Every value that it carries.
    values: list[str]


class Prompts:
    def __init__(self, target: Target, seed: int, sizing: Sizing) -> None:
        # Every salt gives the same conversations other openings, which no cache holds.
        self.salt = ""
        self.planted: set[str] = set()
        # These fields ask for what scoring again needs. They are cleared if that does not work.
        self.scoring_fields: Json = target.engine.return_tokens if target.api == "chat" else {}
        self._target, self._seed, self._sizing = target, seed, sizing
        plant = Plant(f"{seed}:soak")
        drawn = (plant.number() for _ in range(VALUES))
        # A model that invents a number likes 123456.
        self._values = [v for v in drawn if v not in "01234567890" and v not in "9876543210"]

    def write(self, step: Step, *, salt: str = "") -> Written:
        """Another `salt` also adds three tokens, which moves the prompt off any block's edge."""
        rng = random.Random(f"{self._seed}:{step.conversation}")
        things = phrases()["things"]
        own = [things[1], *rng.sample(things[2:], 4)]
        facts = [Needles({thing: rng.choice(self._values)}) for thing in own]
        turns, known = self._system(step, salt)
        for turn, fact in enumerate(facts[: step.turn + 1]):
            if step.exact and not turn:
                prose = "Notebook."
            else:
                opening = (
                    "" if turn else self._words(step.conversation, _OPENING_WORDS, salt) + ". "
                )
                prose = opening + self._prose(rng, _TURN_TOKENS if turn else step.tokens)
            known.append(fact)
            # Earlier turns get the right answer, so that no request depends on a reply.
            asked = rng.choice([*known, facts[0]])
            [expected], question = asked.numbers.values(), asked.question()
            if turn == step.turn and step.task != "recall":
                expected, question = _other_task(step, rng)
            turns += [Turn("user", f"{fact.hidden_in(prose)}\n\n{question}")]
            turns += [Turn("assistant", expected)] * (turn < step.turn)
        values = [value for fact in known for value in fact.numbers.values()]
        self.planted.update(values)
        return Written(self._request(step, turns), expected, values)

    def _system(self, step: Step, salt: str) -> tuple[list[Turn], list[Needles]]:
        if step.exact:
            own = self._words(step.conversation, step.tokens, salt)
            if step.family is not None:
                # The first word after the prefix differs between siblings.
                shared = self._words(step.family, step.shared_tokens, salt)
                own = f"{shared} {_WORDS[step.conversation % len(_WORDS)]} {own}"
            return [Turn("system", own + ".")], []
        if step.family is None:
            return [], []
        rng = random.Random(f"{self._seed}:{step.family}")
        fact = Needles({phrases()["things"][0]: rng.choice(self._values)})
        opening = self._words(step.family, _OPENING_WORDS, salt)
        prose = fact.hidden_in(self._prose(rng, step.shared_tokens))
        return [Turn("system", f"{opening}. {prose}")], [fact]

    def _words(self, key: int, count: int, salt: str) -> str:
        rng = random.Random(f"{self._seed}:{key}:{self.salt}:{salt}")
        return " ".join(rng.choices(_WORDS, k=count + 3 * bool(salt)))

    def _prose(self, rng: random.Random, tokens: int) -> str:
        filler = Filler(random.Random(rng.getrandbits(64)))
        return filler.take(round(tokens * self._sizing.characters_a_token))

    def _request(self, step: Step, turns: list[Turn]) -> Request:
        target = self._target
        # The template and the later turns are allowed for generously.
        prompt_tokens = round(1.05 * (step.tokens + step.shared_tokens)) + 100 * (step.turn + 2)
        fields: Json = {"max_tokens": target.token_cap(step.answer_tokens, prompt_tokens)}
        fields |= {"model": step.adapter or target.model}
        if step.task == "ramble" and self.scoring_fields:
            fields |= target.engine.run_to_cap
        if step.logprobs or step.task == "ramble":
            fields |= self.scoring_fields
        messages = [turn.message for turn in turns]
        return target.request(messages, stream=fields.pop("stream", step.stream), fields=fields)


def _other_task(step: Step, rng: random.Random) -> tuple[str, str]:
    if step.task == "prose":
        return "", _PROSE
    # A number and its comma are at least two tokens, so the count outlasts the cap.
    first = rng.randint(1000, 6000)
    asked = f"Count from {first} to {first + step.answer_tokens // 2}."
    return str(first), f"{asked} Write every number, with commas between them, and nothing else."
