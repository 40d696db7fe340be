"""Measure whether a change to an input moves its vector or its score."""

from preflight import Reply, Serve

REFUSALS = ("context-too-small", "http-error")
_OVER_NOISE = 4
_LEAST_MOVE = {"embeddings": 1e-5, "rerank": 1e-3}


async def ask(serve: Serve, query: str, *texts: str) -> Reply:
    if serve.api == "rerank":
        return await serve.rerank(query, texts, tolerate=REFUSALS)
    return await serve.embed(texts if texts[1:] else texts[0], tolerate=REFUSALS)


def least_move(plain: Reply, again: Reply) -> float:
    """Return the distance that a change must exceed, given two replies to one request."""
    return max(_OVER_NOISE * apart(plain, again), _LEAST_MOVE[str(plain.api)])


def apart(one: Reply, other: Reply) -> float:
    """Return the distance between one reply's first input and the other's last."""
    if one.vectors:
        return one.vectors[0].distance(other.vectors[-1])
    # The distance is relative, since scores may be logits, or probabilities near 0.
    first, second = min(one.ranking).score, max(other.ranking).score
    return abs(first - second) / (max(abs(first), abs(second)) or 1)
