"""A toy language model, and a true sampler over it."""

import math
import random
from collections import Counter
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from typing import Any

_WORDS = (
    *(" once", " the", " quiet", " river", " kept", " a", " paper", " moon", " under", " old"),
    *(" doors", " and", " nobody", " asked", " why", " small", " clocks", " sang", " at", " night"),
)
_LENGTH = 14
# A thought's next word depends on its last one and on one of this many places, so few are computed.
_PLACES = 997
_DECIDING_WORDS = 4
# By how many nats the model prefers the next token of an answer that it knows.
_CERTAINTY = 12
Logprobs = dict[str, float]


@dataclass
class Sampling:
    temperature: float = 1
    top_p: float = 1
    top_k: int = 0
    min_p: float = 0
    seed: int | None = None
    frequency_penalty: float = 0
    presence_penalty: float = 0
    n: int = 1
    logprobs: bool = False
    top_logprobs: int = 0

    @classmethod
    def of(cls, body: dict[str, Any]) -> "Sampling":
        given = {
            field.name: body[field.name]
            for field in fields(cls)
            if body.get(field.name) is not None
        }
        if not all(isinstance(value, int | float) for value in given.values()):
            raise TypeError("a sampling setting is not a number")
        sampling = cls(**given)
        if not (sampling.n in range(1, 17) and sampling.top_logprobs in range(21)):
            raise ValueError("n must be from 1 to 16, and top_logprobs at most 20")
        return sampling

    def choose(self, logprobs: Logprobs, seen: Counter[str], rng: random.Random) -> str:
        scores = {
            token: value
            - self.frequency_penalty * seen[token]
            - self.presence_penalty * (token in seen)
            for token, value in logprobs.items()
        }
        ranked = sorted(scores, key=lambda token: -scores[token])[: max(self.top_k, 0) or None]
        if self.temperature <= 0:
            return ranked[0]
        weights = [
            math.exp((scores[token] - scores[ranked[0]]) / self.temperature) for token in ranked
        ]
        kept = 1
        while (
            kept < len(ranked)
            and sum(weights[:kept]) < self.top_p * sum(weights)
            and weights[kept] >= self.min_p
        ):
            kept += 1
        return rng.choices(ranked[:kept], weights[:kept])[0]


def next_word(context: str) -> Logprobs:
    rng = random.Random(context)
    return _normalised({word: rng.gauss(0, 1) for word in _WORDS})


@lru_cache(maxsize=1024)
def known_token(token: str) -> Logprobs:
    return _normalised(next_word(token) | {token: _CERTAINTY})


def invent(prompt: str, sampling: Sampling, rng: random.Random) -> tuple[str, list[Logprobs]]:
    text, seen, drawn_from = "", Counter[str](), []
    for _ in range(_LENGTH):
        drawn_from.append(next_word(prompt[-200:] + text))
        word = sampling.choose(drawn_from[-1], seen, rng)
        seen[word] += 1
        text += word
    return text, drawn_from


def ponder(
    prompt: str, mean_tokens: int, sampling: Sampling, rng: random.Random
) -> tuple[str, list[Logprobs]]:
    """Write a long thought. Its first words decide its length, from half to 1.5 times the mean."""
    words, seen, drawn_from = [""], Counter[str](), list[Logprobs]()
    place, length = random.Random(prompt).randrange(_PLACES), mean_tokens
    while len(drawn_from) < length:
        drawn_from.append(_next_in_thought((place + len(words)) % _PLACES, words[-1]))
        words.append(sampling.choose(drawn_from[-1], seen, rng))
        seen[words[-1]] += 1
        if len(drawn_from) == _DECIDING_WORDS:
            length = round(mean_tokens * random.Random(prompt + "".join(words)).uniform(0.5, 1.5))
    return "".join(words), drawn_from


@cache
def _next_in_thought(place: int, last_word: str) -> Logprobs:
    return next_word(f"{place}{last_word}")


def penalised(tokens: list[str], sampling: Sampling) -> list[str]:
    """An answer that the model knows goes on until a penalty outweighs its certainty."""
    seen = Counter[str]()
    for index, token in enumerate(tokens):
        if sampling.frequency_penalty * seen[token] > _CERTAINTY:
            return tokens[:index]
        seen[token] += 1
    return tokens


def _normalised(scores: Logprobs) -> Logprobs:
    total = math.log(sum(map(math.exp, scores.values())))
    return {token: score - total for token, score in scores.items()}
