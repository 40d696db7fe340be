"""Embeddings and rerank, by a model that knows a text as the bag of its words."""

import base64
import math
import random
import re
import struct
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from .exchange import Json, RefusalError

WIDTH = 128
_WORD = re.compile(r"[^\W_]{4,}")
_STEM = 5


@dataclass
class Batch:
    """One request, and the answer that it is forming."""

    api: str
    body: Json
    query: str
    # These are the texts as the model reads them.
    texts: list[str]
    number: int = 0
    context: int = 0
    tokens: int = 0
    # The requests that the serve is working on meanwhile.
    others: int = 0
    vectors: list[list[float]] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    whole: Any = None

    @classmethod
    def of(cls, body: Json, api: str) -> "Batch":
        given = body.get("input" if api == "embeddings" else "documents")
        texts = [given] if isinstance(given, str) else given
        query = "" if api == "embeddings" else body.get("query")
        if not (texts and isinstance(texts, list) and all(type(t) is str for t in [query, *texts])):
            raise RefusalError(400, "The request is not valid: it needs one text or more.")
        for key in ("dimensions", "top_n"):
            if type(count := body.get(key) or 0) is not int or count < 0:
                raise RefusalError(400, f"The request is not valid: {key} must be a count.")
        return cls(api, body, str(query), list(texts))


def embed(batch: Batch) -> None:
    if (batch.body.get("dimensions") or WIDTH) > WIDTH:
        raise RefusalError(400, f"The model has only {WIDTH} dimensions.")
    batch.vectors = [unit(vector_of(text)) for text in batch.texts]


def frame_vectors(batch: Batch) -> None:
    if width := batch.body.get("dimensions"):
        batch.vectors = [unit(vector[:width]) for vector in batch.vectors]
    is_encoded = batch.body.get("encoding_format") == "base64"
    data = [
        {
            "index": index,
            "object": "embedding",
            "embedding": encoded(vector) if is_encoded else vector,
        }
        for index, vector in enumerate(batch.vectors)
    ]
    batch.whole = _envelope(batch) | {"object": "list", "data": data}


def score(batch: Batch) -> None:
    """Compute raw logits, as a cross-encoder does."""
    asked = _stems(batch.query)
    for stems in map(_stems, batch.texts):
        share = len(asked.keys() & stems.keys()) / max(len(asked), 1)
        batch.scores.append(20 * share - 11 + 1 / (1 + len(stems)))


def frame_ranking(batch: Batch) -> None:
    best_first = sorted(enumerate(batch.scores), key=lambda scored: -scored[1])
    batch.whole = _envelope(batch) | {"results": results(batch, best_first)}
    del batch.whole["results"][batch.body.get("top_n") or len(best_first) :]


STEPS = {"embeddings": (embed, frame_vectors), "rerank": (score, frame_ranking)}


def results(batch: Batch, scored: list[tuple[int, float]]) -> list[Json]:
    sent = Batch.of(batch.body, "rerank").texts
    return [{"index": i, "document": {"text": sent[i]}, "relevance_score": s} for i, s in scored]


def vector_of(text: str) -> list[float]:
    # The empty stem is what all texts have in common.
    weighed = [[n * x for x in direction(stem)] for stem, n in [("", 1), *_stems(text).items()]]
    return [*map(sum, zip(*weighed, strict=True))]


@lru_cache(4096)
def direction(stem: str) -> list[float]:
    rng = random.Random(stem)
    return [rng.gauss() for _ in range(WIDTH)]


def unit(vector: list[float]) -> list[float]:
    length = math.hypot(*vector)
    return [value / length for value in vector]


def encoded(vector: list[float], kind: str = "f") -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}{kind}", *vector)).decode()


def _stems(text: str) -> Counter[str]:
    return Counter(word[:_STEM].removesuffix("s") for word in _WORD.findall(text.lower()))


def _envelope(batch: Batch) -> Json:
    usage = {"prompt_tokens": batch.tokens, "total_tokens": batch.tokens}
    return {"id": f"pool-{batch.number:x}", "model": batch.body.get("model"), "usage": usage}
