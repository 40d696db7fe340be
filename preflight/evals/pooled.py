"""The fixed texts for drift of embeddings and rerank, and the distances between answers."""

import random
from collections.abc import Callable, Sequence
from itertools import cycle

from preflight_corpora import phrases, topics

from ..evidence.evals import Answer, EvalSample
from ..prompts.plant import Filler
from ..wire.vector import Vector
from .divergence import Distance
from .drift_prompts import DRIFT, MOST_PROMPTS
from .samples import asking, texts
from .signs import Pair

_VERSION = 1
# Some models hold only 128 tokens.
_PROSE_CHARACTERS = 300
SAME_DIRECTION = 0.001

_Topic = dict[str, str]


def pooled_samples(count: int, api: str) -> list[EvalSample]:
    """Write the texts. The strata alternate, so a shorter list is a prefix of a longer one."""
    samples, known = [], list(topics().values())
    for index, (stratum, write) in zip(range(min(count, MOST_PROMPTS)), cycle(_STRATA.items())):
        turn = index // len(_STRATA)
        name, topic = f"{api} v{_VERSION}/{stratum}/{turn}", known[turn % len(known)]
        request = asking(write(random.Random(name), topic))
        if api == "rerank":
            request["query"] = topic["question"]
        samples.append(
            EvalSample(
                suite=DRIFT, id=name, stratum=stratum, request=request, repeats=2, pooled=True
            )
        )
    return samples


def _words(rng: random.Random, topic: _Topic) -> str:
    return " ".join(rng.sample(topic["passage"].split(), 4))


def _sentences(rng: random.Random, topic: _Topic) -> str:
    return f"Note {rng.randint(10, 999)}: {topic[rng.choice(['passage', 'paraphrase'])]}"


def _prose(rng: random.Random, topic: _Topic) -> str:
    return f"{Filler(rng).take(_PROSE_CHARACTERS)} {topic['paraphrase']}"


def _code(rng: random.Random, topic: _Topic) -> str:
    a, b = rng.sample(phrases()["things"], 2)
    template: str = rng.choice(texts()["drift"]["functions"])
    return template.format(a=a, b=b, n=rng.randint(10, 99), m=rng.randint(2, 9))


def _scripts(rng: random.Random, topic: _Topic) -> str:
    return ", ".join(rng.sample(rng.choice([*texts()["languages"].values()])["nouns"], 5))


_STRATA: dict[str, Callable[[random.Random, _Topic], str]] = {
    "words": _words,
    "sentences": _sentences,
    "prose": _prose,
    "code": _code,
    "scripts": _scripts,
}


def by_vectors(control: Answer, candidate: Answer) -> Distance:
    """Return the cosine distance, plus a term for the difference in length."""
    ours, theirs = _vector(control), _vector(candidate)
    if not (ours.length and theirs.length):
        return Distance(0, 0)
    stretch = (ours.length - theirs.length) ** 2 / (2 * ours.length * theirs.length)
    return Distance(min(ours.distance(theirs) + stretch, 1), 1)


def by_scores(control: Answer, candidate: Answer) -> Distance:
    """Return the difference of two probabilities, or the relative one of two large logits."""
    ours, theirs = control.score, candidate.score
    if ours is None or theirs is None:
        return Distance(0, 0)
    return Distance(abs(ours - theirs) / max(1, abs(ours), abs(theirs)), 1)


def suggestion_for_vectors(pairs: Sequence[Pair]) -> str:
    vectors = [(_vector(pair.control[0]), _vector(pair.candidate[0])) for pair in pairs]
    ours, theirs = vectors[0]
    if len(ours) != len(theirs):
        return f"vectors have {len(theirs):,} numbers, and had {len(ours):,}"
    if all(before.distance(after) < SAME_DIRECTION for before, after in vectors):
        return f"only their length moved, from {ours.length:.3g} to {theirs.length:.3g}"
    return "vectors point elsewhere, which suggests the pooling, the weights or a prompt prefix"


def _vector(answer: Answer) -> Vector:
    return Vector.of_base64(answer.vector)
