from dataclasses import dataclass
from itertools import combinations, cycle, islice
from statistics import median
from typing import Literal

from pydantic import BaseModel, Field

from preflight import Reply, Serve, Vector, check

from ._support import note_support, warn_if_unclean

_TOPICS = 8
_FEWEST_NEARER = 0.9
# A vector may move by this share of the distance between unrelated texts, within these bounds.
_TOLERANCE, _LEAST_TOLERANCE, _MOST_TOLERANCE = 0.02, 0.001, 0.01
_LENGTH_TOLERANCE = 0.02
_PADDING_TOKENS = 80


class Options(BaseModel):
    # Text Embeddings Inference accepts no more than this by default.
    batch: int = Field(32, ge=2, le=256)


@dataclass
class Reference:
    """Texts that were sent one at a time, each as a plain string."""

    serve: Serve
    alone: dict[str, Reply]
    tolerance: float

    def vector(self, text: str) -> Vector:
        return self.alone[text].vectors[0]

    def holds(self, texts: list[str], reply: Reply, code: str, how: str) -> bool:
        """Report `code` unless the reply has the same vectors for those that it knows."""
        if not self.serve.accept(reply, "the vectors that these texts have alone"):
            return False
        for place, (text, vector) in enumerate(zip(texts, reply.vectors, strict=True)):
            if text not in self.alone or not (change := self.change(self.vector(text), vector)):
                continue
            if any(not self.change(self.vector(other), vector) for other in self.alone):
                code, change = "vectors-crossed", "gets the vector of another text"
            which = f"input {place + 1} of {len(texts)}" if texts[1:] else "a text"
            self.serve.report(code, f"{how}, {which} {change}", reply, self.alone[text])
            return False
        return True

    def change(self, then: Vector, now: Vector) -> str | None:
        if len(now) != len(then):
            return f"gets {len(now):,} numbers, and not {len(then):,}"
        if (moved := then.distance(now)) > self.tolerance:
            return f"has a cosine of {1 - moved:.4f} with its own vector"
        if abs(now.length / then.length - 1) > _LENGTH_TOLERANCE:
            return f"gets a vector of length {now.length:.3g}, and not {then.length:.3g}"
        return None


@check("embeddings", apis=["embeddings"])
async def embeddings(serve: Serve, options: Options) -> None:
    """A paraphrase is nearer than a stranger, and a vector is the same however it is asked for."""
    topics = serve.plant.topics(_TOPICS)
    pairs = {topic.passage: topic.paraphrase for topic in topics}
    alone = {}
    for text in (*pairs, *pairs.values()):
        alone[text] = await serve.embed(text)
        if not serve.accept(alone[text], "a vector"):
            return
    strangers = median(
        one.vectors[0].distance(other.vectors[0])
        for one, other in combinations(map(alone.__getitem__, pairs), 2)
    )
    text, first = next(iter(alone.items()))
    if strangers < _LEAST_TOLERANCE:
        seen = f"texts on {_TOPICS} subjects have a cosine of {1 - strangers:.5f} with each other"
        serve.report("outputs-constant", seen, *alone.values())
        return
    tolerance = min(max(_TOLERANCE * strangers, _LEAST_TOLERANCE), _MOST_TOLERANCE)
    reference = Reference(serve, alone, tolerance)
    width = len(vector := first.vectors[0])
    serve.metrics |= {"dimensions": width, "cosine_of_strangers": round(1 - strangers, 4)}
    if not _is_unit(vector):
        serve.report("vectors-not-unit", f"a vector has the length {vector.length:.3g}", first)

    if reference.holds([text], await serve.embed(text), "vector-unsteady", "sent again"):
        _judge_meaning(reference, pairs)
        await _in_batches(reference, options.batch)
        await _in_other_forms(reference, text)
    serve.summarise(f"{width:,} dimensions; paraphrases are nearest, and vectors hold in batches")


def _judge_meaning(reference: Reference, pairs: dict[str, str]) -> None:
    def apart(one: str, other: str) -> float:
        return reference.vector(one).distance(reference.vector(other))

    lost = [
        (paraphrase, passage, stranger)
        for passage, paraphrase in pairs.items()
        for stranger in pairs.keys() - {passage}
        if apart(paraphrase, stranger) <= apart(paraphrase, passage)
    ]
    compared = len(pairs) * (len(pairs) - 1)
    if 1 - len(lost) / compared < _FEWEST_NEARER:
        seen = f"another subject is as near as the paraphrase in {len(lost)} of {compared} tries"
        reference.serve.report("meaning-lost", seen, *map(reference.alone.__getitem__, min(lost)))


async def _in_batches(reference: Reference, size: int) -> None:
    serve, texts, code = reference.serve, list(reference.alone), "batch-changes-vector"
    # A long text forces padding of the others, and a serve may wrongly merge a repeated one.
    padded = [texts[0], (await serve.filler(_PADDING_TOKENS)).text, texts[1], texts[0]]
    for how, batch in {
        "in a list of one": texts[:1],
        "in a list": list(islice(cycle(reversed(texts)), size)),
        "beside a longer text": padded[:size],
    }.items():
        if not reference.holds(batch, await serve.embed(batch), code, how):
            return
    # Serves may refuse an empty text, or have no vector for it. Dropped, it shifts the others.
    gapped = [texts[0], "", texts[1]]
    reply = await serve.embed(gapped, tolerate=("http-error", "numbers-invalid"))
    if reply.ok:
        reference.holds(gapped, reply, code, "beside an empty text")
    replies = await serve.together(serve.embed(text) for text in texts)
    for text, reply in zip(texts, replies, strict=True):
        reference.holds([text], reply, code, f"among {len(texts)} requests at once")


async def _in_other_forms(reference: Reference, text: str) -> None:
    serve = reference.serve
    floats = await serve.embed(text, encoding_format="float")
    reference.holds([text], floats, "form-changes-vector", "with encoding_format float")
    await _as_base64(reference, text)
    await _with_fewer_dimensions(reference, text)


async def _as_base64(reference: Reference, text: str) -> None:
    """Ask for base64, which the openai clients do by default."""
    serve, unusable = reference.serve, ("numbers-invalid", "http-error")
    reply = await serve.embed(text, encoding_format="base64", tolerate=unusable)
    serve.supports["base64"] = "broken"
    if reply.failure and reply.failure.code in unusable:
        serve.report("base64-wrong", f"as base64: {reply}", reply, reference.alone[text])
    elif reference.holds([text], reply, "base64-wrong", "as base64"):
        _note_option(serve, "base64", reply.vectors[0].came_as_base64, "a list of numbers", reply)


async def _with_fewer_dimensions(reference: Reference, text: str) -> None:
    serve, whole = reference.serve, reference.vector(text)
    fewer = max(1, len(whole) // 2)
    reply = await serve.embed(text, dimensions=fewer, tolerate=("http-error",))
    if reply.failure and reply.failure.code == "http-error":
        note_support(serve, "dimensions", reply)
        warn_if_unclean(serve, "dimensions", reply)
    elif serve.accept(reply, f"the first {fewer} numbers of its vector"):
        [vector] = reply.vectors
        is_obeyed = len(vector) == fewer
        _note_option(serve, "dimensions", is_obeyed, f"{len(vector):,} numbers", reply)
        due = Vector(whole[:fewer]) if is_obeyed else whole
        # Only a unit vector says how long its start should be.
        due = due.scaled_to(1 if _is_unit(whole) else vector.length)
        if change := reference.change(due, vector):
            serve.supports["dimensions"] = "broken"
            seen = f"with dimensions {fewer}, a text {change}"
            serve.report("form-changes-vector", seen, reply, reference.alone[text])


def _is_unit(vector: Vector) -> bool:
    return abs(vector.length - 1) <= _LENGTH_TOLERANCE


def _note_option(serve: Serve, option: str, is_obeyed: bool, got: str, reply: Reply) -> None:
    serve.supports[option] = "yes" if is_obeyed else "ignored"
    if not is_obeyed:
        # A tier that sends the option itself has clients that count on it.
        effect: Literal["fails"] | None = "fails" if option in serve.tier.extra_body else None
        seen = f"a request for {option} got {got}"
        serve.report("option-ignored", seen, reply, about=option, effect=effect)
