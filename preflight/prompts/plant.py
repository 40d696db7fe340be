"""Seeded values and filler for probes to carry."""

import random
import secrets
from typing import NamedTuple

from preflight_corpora import phrases, topics

from ..config.tier import Tier
from ..grade.rule import PLANTED_NUMBER

_SLOTS = ("who", "did", "what", "where", "when")


def seed_of(tier: Tier) -> int:
    return secrets.randbelow(10**9) if tier.seed is None else tier.seed


class Topic(NamedTuple):
    passage: str
    paraphrase: str
    # The passage answers it.
    question: str


class Filler:
    """Prose in which no sentence comes twice.

    It is dealt in rounds, each of which uses every phrase once. So every round has the same
    number of tokens, and counting one round sizes a prompt of any length.
    """

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.opening = "Notebook " + "".join(rng.choices("bcdfghjklmnpqrstvwxz", k=8)) + "."
        self._rounds: list[str] = []
        self._used: set[str] = set()

    def take(self, characters: int) -> str:
        """Return about this much prose, after a random prefix that no cache has seen."""
        rounds = -(-characters // len(self.round(0)))
        prose = "".join(self.round(index) for index in range(rounds))
        whole_words = prose[: prose.rfind(" ", 0, characters + 1) if characters > 0 else 0]
        return self.opening + (whole_words.rstrip(".") + "." if whole_words else "")

    def round(self, index: int) -> str:
        while len(self._rounds) <= index:
            columns = [
                self._rng.sample(words, len(words)) for words in map(phrases().__getitem__, _SLOTS)
            ]
            sentences = [f" {' '.join(row)}." for row in zip(*columns, strict=True)]
            if self._used.isdisjoint(sentences):
                self._used.update(sentences)
                self._rounds.append("".join(sentences))
        return self._rounds[index]


def insert(prose: str, sentences: list[str]) -> str:
    """Spread sentences through prose: one in the middle, or several from start to end."""
    last = len(sentences) - 1
    depths = [0.02 + 0.96 * index / last for index in range(last + 1)] if last else [0.5]
    pieces, start = [], 0
    for depth, sentence in zip(depths, sentences, strict=True):
        cut = max(start, prose.find(".", int(len(prose) * depth)) + 1)
        pieces += [prose[start:cut], " ", sentence]
        start = cut
    return "".join([*pieces, prose[start:]])


class Plant:
    """This draws neutral values from a seed, which no model would refuse to repeat."""

    def __init__(self, seed: str, *, filler_seed: str = "") -> None:
        self.numbers: set[str] = set()
        self.openings: list[str] = []
        self._rng = random.Random(seed)
        self._filler_rng = random.Random(f"{seed}:filler:{filler_seed}")

    def number(self) -> str:
        """Return a new number of six different digits, as small models miscount repeats."""
        while True:
            number = "".join(self._rng.sample("0123456789", 6))
            if number[0] != "0" and number not in self.numbers:
                self.numbers.add(number)
                return number

    def integer(self, low: int, high: int) -> int:
        return self._rng.randint(low, high)

    def words(self, count: int) -> list[str]:
        """Return up to 16 different plural nouns."""
        return self._rng.sample(phrases()["things"], count)

    def topics(self, count: int) -> list[Topic]:
        """Return up to 16 different topics. A fresh number in each text prevents cache hits."""
        return [
            Topic(
                f"Note {self.number()}: {topic['passage']}",
                f"Note {self.number()}: {topic['paraphrase']}",
                topic["question"],
            )
            for topic in self._rng.sample(list(topics().values()), count)
        ]

    def filler(self) -> Filler:
        filler = Filler(random.Random(self._filler_rng.getrandbits(64)))
        self.openings.append(filler.opening)
        return filler

    def needles(self, count: int) -> "Needles":
        return Needles({thing: self.number() for thing in self.words(count)})


class Needles:
    """Order numbers to hide in prose, and the question that asks for them."""

    def __init__(self, numbers: dict[str, str]) -> None:
        self.numbers = numbers

    def prompt(self, prose: str) -> str:
        return f"{self.hidden_in(prose)}\n\n{self.question()}"

    def hidden_in(self, prose: str) -> str:
        facts = [f"The order number for the {k} is {v}." for k, v in self.numbers.items()]
        return insert(prose, facts)

    def question(self) -> str:
        asks = " ".join(f"What is the order number for the {thing}?" for thing in self.numbers)
        wanted = "numbers" if len(self.numbers) > 1 else "number"
        return f"Question: {asks} Reply with ONLY the {wanted}."

    def missing_from(self, answer: str) -> list[str]:
        found = set(PLANTED_NUMBER.findall(answer))
        return [number for number in self.numbers.values() if number not in found]
