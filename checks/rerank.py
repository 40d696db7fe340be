from dataclasses import dataclass
from itertools import cycle, islice

from pydantic import BaseModel, Field

from preflight import Reply, Serve, check

_TOPICS = 8
# A score may move by this share of the distance from the best to the worst.
_TOLERANCE = 0.03


class Options(BaseModel):
    # Text Embeddings Inference accepts no more than this by default.
    batch: int = Field(32, ge=_TOPICS, le=1000)


@dataclass
class Reference:
    """The score of each document when it is sent alone with one question."""

    serve: Serve
    alone: dict[str, Reply]

    def score(self, document: str) -> float:
        return self.alone[document].ranking[0].score

    @property
    def tolerance(self) -> float:
        scores = [*map(self.score, self.alone)]
        return _TOLERANCE * (max(scores) - min(scores))

    def holds(self, documents: list[str], reply: Reply, how: str) -> bool:
        if not self.serve.accept(reply, "the scores that these documents have alone"):
            return False
        for index, score in reply.ranking:
            if abs(score - (due := self.score(documents[index]))) > self.tolerance:
                seen = f"{how}, document {index} scores {score:.4g}, and alone {due:.4g}"
                code = (
                    "index-wrong" if self._is_misplaced(documents, reply) else "batch-changes-score"
                )
                self.serve.report(code, seen, reply, self.alone[documents[index]])
                return False
        return True

    def _is_misplaced(self, documents: list[str], reply: Reply) -> bool:
        """Return whether the scores are right but belong to other documents."""
        due = sorted(map(self.score, documents), reverse=True)
        came = sorted((ranked.score for ranked in reply.ranking), reverse=True)
        return all(abs(a - b) <= self.tolerance for a, b in zip(due, came, strict=False))


@check("rerank", apis=["rerank"])
async def rerank(serve: Serve, options: Options) -> None:
    """The planted document wins wherever it stands, and scores, indices and `top_n` are true."""
    topics = serve.plant.topics(_TOPICS)
    question, (planted, *others) = topics[0].question, (topic.passage for topic in topics)
    first = await serve.rerank(question, [planted, *others])
    if not serve.accept(first, "a ranking"):
        return
    if len({ranked.score for ranked in first.ranking}) == 1:
        seen = f"all {_TOPICS} documents score {first.ranking[0].score:.4g}"
        serve.report("outputs-constant", seen, first)
        return
    reference = Reference(serve, {})
    for document in (planted, *others):
        reference.alone[document] = await serve.rerank(question, [document])
        if not serve.accept(reference.alone[document], "a score"):
            return

    last = [*reversed(others), planted]
    for how, documents in {
        "with the planted one first": [planted, *others],
        "with the planted one in the middle": [*others[3:], planted, *others[:3]],
        "with the planted one last": last,
        f"among {options.batch}": [*islice(cycle(others), options.batch - 1), planted],
    }.items():
        reply = await serve.rerank(question, documents, return_documents=True)
        if not (reference.holds(documents, reply, how) and _wins(serve, question, planted, reply)):
            return
    if serve.takes("top_n"):
        await _keeps_the_best(reference, question, last)

    replies = await serve.together(serve.rerank(topic.question, last) for topic in topics)
    if reference.holds(last, replies[0], f"among {_TOPICS} requests at once"):
        for topic, reply in zip(topics, replies, strict=True):
            _wins(serve, topic.question, topic.passage, reply)
    serve.metrics |= {"best": reference.score(planted), "next": max(map(reference.score, others))}
    serve.summarise("the planted document wins wherever it stands, and scores hold in batches")


def _wins(serve: Serve, question: str, planted: str, reply: Reply) -> bool:
    place = reply.asked.inputs.index(planted)
    scores = dict(reply.ranking)
    is_best = all(scores[place] > score for index, score in scores.items() if index != place)
    expected = f"#{place} to win for {question!r}"
    return serve.expect(is_best, "meaning-lost", expected=expected, seen=reply)


async def _keeps_the_best(reference: Reference, question: str, documents: list[str]) -> None:
    """The last of the documents is the planted one."""
    serve, planted = reference.serve, len(documents) - 1
    for top_n in (1, 3, len(documents) + 2):
        # Some serves refuse a top_n above the number of documents.
        refusal = ("http-error",) if top_n > len(documents) else ()
        reply = await serve.rerank(question, documents, top_n=top_n, tolerate=refusal)
        if refusal and 400 <= (reply.status or 0) < 500:
            continue
        expected = f"#{planted} among the top {top_n}"
        if serve.expect(
            planted in dict(reply.ranking), "top-n-wrong", expected=expected, seen=reply
        ):
            reference.holds(documents, reply, f"with top_n {top_n}")
