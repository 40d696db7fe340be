"""Faults of embeddings and rerank, and the ways in which healthy serves of them differ."""

import math
import random

from .. import tokenizer
from ..exchange import RefusalError
from ..pooling import WIDTH, Batch, direction, encoded, results, unit
from .registry import fault

_HIDDEN_LIMIT = 512


def _moved(vector: list[float], seed: object, by: float) -> list[float]:
    away = unit(direction(f"noise {seed}"))
    return unit([value + by * noise for value, noise in zip(vector, away, strict=True)])


# Reported: https://github.com/jundot/omlx/issues/1687
@fault("inputs")
def input_cut_at_512(batch: Batch) -> None:
    """Only the first 512 tokens of an input are read, and usage counts them all."""
    batch.texts = ["".join(tokenizer.split(text)[:_HIDDEN_LIMIT]) for text in batch.texts]


# Reported: https://github.com/Tencent/WeKnora/pull/2160
@fault("inputs")
def input_keeps_its_end(batch: Batch) -> None:
    """Only the last 512 tokens of an input are read."""
    batch.texts = ["".join(tokenizer.split(text)[-_HIDDEN_LIMIT:]) for text in batch.texts]


@fault("inputs")
def input_middle_dropped(batch: Batch) -> None:
    """Only the first and the last 256 tokens of an input are read."""
    for index, tokens in enumerate(map(tokenizer.split, batch.texts)):
        del tokens[_HIDDEN_LIMIT // 2 : -_HIDDEN_LIMIT // 2]
        batch.texts[index] = "".join(tokens)


@fault("inputs")
def input_cut_in_a_list(batch: Batch) -> None:
    """The same as `input-cut-at-512`, but only where a request has several inputs."""
    if len(batch.texts) > 1:
        input_cut_at_512(batch)


@fault("inputs")
def input_first_line_only(batch: Batch) -> None:
    """An input ends at its first line break."""
    batch.texts = [text.partition("\n")[0] for text in batch.texts]


@fault("inputs")
def input_ascii_only(batch: Batch) -> None:
    """What is not ASCII is left out."""
    batch.texts = [text.encode("ascii", "ignore").decode() for text in batch.texts]


@fault("inputs", api="rerank")
def rerank_query_cut(batch: Batch) -> None:
    """Only the first 128 characters of the query are read."""
    batch.query = batch.query[:128]


@fault("inputs", api="embeddings")
def embed_empty_dropped(batch: Batch) -> None:
    """An empty text in a list gets no vector, and no error."""
    batch.texts = [text for text in batch.texts if text]


# Reported: https://github.com/garrytan/gbrain/issues/2651
@fault("inputs")
def input_over_batch_size(batch: Batch) -> None:
    """An input of over 512 tokens gets HTTP 500, whatever the window."""
    if any(len(tokenizer.split(text)) > _HIDDEN_LIMIT for text in batch.texts):
        raise RefusalError(500, "input is too large to process. increase the physical batch size")


@fault("inputs")
def input_cut_to_fit(batch: Batch) -> None:
    """An input over the limit loses its end, and is answered."""
    room = batch.context - len(tokenizer.split(batch.query))
    batch.texts = ["".join(tokenizer.split(text)[:room]) for text in batch.texts]


# Reported: https://github.com/ollama/ollama/issues/6187
@fault("numbers", api="embeddings")
def embed_batch_shuffled(batch: Batch) -> None:
    """In a list, the vectors come in the order in which they were finished."""
    if len(batch.vectors) > 2:
        random.Random(batch.number).shuffle(batch.vectors)


# Reported: https://github.com/ollama/ollama/issues/6262
@fault("numbers", api="embeddings")
def embed_large_batch_degrades(batch: Batch) -> None:
    """From the sixteenth input of a list on, the vectors are partly noise."""
    batch.vectors[15:] = [_moved(vector, batch.number, 0.3) for vector in batch.vectors[15:]]


@fault("numbers", api="embeddings")
def embed_load_degrades(batch: Batch) -> None:
    """Among other requests, a vector is partly noise. It needs --ttft-ms to show."""
    if batch.others:
        batch.vectors = [_moved(vector, batch.number, 0.3) for vector in batch.vectors]


# Reported: https://github.com/jundot/omlx/issues/3507
@fault("numbers", api="embeddings")
def embed_nan_when_padded(batch: Batch) -> None:
    """An input that is padded to twice its length gets NaN."""
    longest = max(map(len, batch.texts))
    for index, text in enumerate(batch.texts):
        if 2 * len(text) < longest:
            batch.vectors[index] = [math.nan] * WIDTH


@fault("numbers", api="embeddings")
def embed_constant(batch: Batch) -> None:
    """Every text gets the vector of the first token, which is always the same."""
    batch.vectors = [unit(direction("")) for _ in batch.texts]


@fault("numbers", api="embeddings")
def embed_wrong_weights(batch: Batch) -> None:
    """A vector depends on its text, and not on what that means."""
    batch.vectors = [unit(direction(text)) for text in batch.texts]


@fault("numbers", api="embeddings")
def embed_dropout_on(batch: Batch) -> None:
    """The model is in training mode, so no vector comes twice."""
    batch.vectors = [_moved(vector, batch.number, 0.3) for vector in batch.vectors]


@fault("numbers", api="embeddings")
def embed_duplicates_merged(batch: Batch) -> None:
    """A text that stands twice in a list gets one vector."""
    batch.vectors = [*dict(zip(batch.texts, batch.vectors, strict=True)).values()]


@fault("numbers", api="embeddings")
def embed_cut_after_scaling(batch: Batch) -> None:
    """With `dimensions`, the unit vector is cut short, and not scaled again."""
    batch.vectors = [vector[: batch.body.get("dimensions")] for vector in batch.vectors]
    batch.body = batch.body | {"dimensions": None}


@fault("numbers", api="embeddings")
def embed_not_unit(batch: Batch) -> None:
    """Vectors are not scaled to a length of 1."""
    batch.vectors = [[7 * value for value in vector] for vector in batch.vectors]


# Reported: https://github.com/vllm-project/vllm/issues/45995
@fault("numbers", api="embeddings")
def embed_wrong_pooling(batch: Batch) -> None:
    """The first token stands in for the mean. Paraphrases are still nearest."""
    batch.vectors = [_moved(vector, "first token", 1) for vector in batch.vectors]


# Reported: https://github.com/vllm-project/vllm/issues/6744
@fault("results", api="embeddings")
def embed_base64_doubles(batch: Batch) -> None:
    """Base64 holds float64, which clients read as twice as many float32."""
    for entry, vector in zip(batch.whole["data"], batch.vectors, strict=True):
        if isinstance(entry["embedding"], str):
            entry["embedding"] = encoded(vector, "d")


@fault("results", api="embeddings")
def embed_index_restarts(batch: Batch) -> None:
    """A list is split into eights, and `index` starts again in each."""
    for entry in batch.whole["data"]:
        entry["index"] %= 8


# Reported: https://github.com/BerriAI/litellm/pull/42421
@fault("inputs", api="embeddings")
def embed_options_ignored(batch: Batch) -> None:
    """`encoding_format` and `dimensions` are accepted, and do nothing."""
    batch.body = batch.body | {"encoding_format": None, "dimensions": None}


# Reported: https://github.com/tobocop2/lilbee/pull/503
@fault("numbers", api="rerank")
def rerank_scores_tied(batch: Batch) -> None:
    """Every document scores 0, so they stay in the order in which they came."""
    batch.scores = [0.0] * len(batch.scores)


# Reported: https://github.com/ggml-org/llama.cpp/issues/16407
@fault("numbers", api="rerank")
def rerank_head_missing(batch: Batch) -> None:
    """The classifier's weights were lost in conversion, so scores mean nothing."""
    batch.scores = [random.Random(batch.query + text).random() for text in batch.texts]


@fault("numbers", api="rerank")
def rerank_batch_leaks(batch: Batch) -> None:
    """A score is partly that of the document before it."""
    before = [batch.scores[0], *batch.scores]
    batch.scores = [
        0.8 * own + 0.2 * other for own, other in zip(batch.scores, before, strict=False)
    ]


# Reported: https://github.com/mudler/LocalAI/issues/7189
@fault("results", api="rerank")
def rerank_top_n_ignored(batch: Batch) -> None:
    """Every document comes back, whatever `top_n` is."""
    batch.whole["results"] = results(batch, sorted(enumerate(batch.scores), key=lambda e: -e[1]))


# Reported: https://github.com/mudler/LocalAI/issues/7189
@fault("results", api="rerank")
def rerank_unsorted(batch: Batch) -> None:
    """Results are in the order of the documents."""
    batch.whole["results"].sort(key=lambda result: result["index"])


# Reported: https://github.com/run-llama/llama_index/issues/20597
@fault("results", api="rerank")
def rerank_index_is_rank(batch: Batch) -> None:
    """`index` counts the sorted results, and no document is sent back."""
    for rank, entry in enumerate(batch.whole["results"]):
        entry |= {"index": rank, "document": None}


@fault("numbers", api="rerank")
def rerank_cut_before_sorting(batch: Batch) -> None:
    """`top_n` keeps the first documents, and not the best."""
    del batch.scores[batch.body.get("top_n") or len(batch.scores) :]


@fault("numbers", api="embeddings", harmless=True)
def embed_half_precision(batch: Batch) -> None:
    """No two vectors of a text are quite the same."""
    batch.vectors = [_moved(v, (batch.number, i), 0.01) for i, v in enumerate(batch.vectors)]


@fault("numbers", api="embeddings", harmless=True)
def embed_narrow_cone(batch: Batch) -> None:
    """Even strangers have a cosine of 0.8, as with the E5 models."""
    batch.vectors = [_moved(vector, "cone", 2) for vector in batch.vectors]


@fault("results", api="embeddings", harmless=True)
def embed_any_order(batch: Batch) -> None:
    """Entries come last first, each with its true index."""
    batch.whole["data"].reverse()


@fault("inputs", api="embeddings", harmless=True)
def embed_refuses_dimensions(batch: Batch) -> None:
    """`dimensions` gets HTTP 400."""
    if batch.body.get("dimensions"):
        raise RefusalError(400, "This model does not support Matryoshka embeddings.")


@fault("results", api="embeddings", harmless=True)
def embed_no_usage(batch: Batch) -> None:
    """No tokens are counted."""
    del batch.whole["usage"]


@fault("inputs", harmless=True)
def input_read_in_chunks(batch: Batch) -> None:
    """An input over the limit is read whole, in chunks."""
    batch.context *= 8


@fault("numbers", api="rerank", harmless=True)
def rerank_sigmoid(batch: Batch) -> None:
    """Scores lie between 0 and 1."""
    batch.scores = [1 / (1 + math.exp(-score)) for score in batch.scores]


@fault("numbers", api="rerank", harmless=True)
def rerank_half_precision(batch: Batch) -> None:
    """No two scores of a document are quite the same."""
    rng = random.Random(batch.number)
    batch.scores = [score + rng.uniform(-0.03, 0.03) for score in batch.scores]


@fault("results", api="rerank", harmless=True)
def rerank_bare_list(batch: Batch) -> None:
    """The reply is a list, with `score` and the document as a string, and no usage."""
    batch.whole = [
        {"index": e["index"], "score": e["relevance_score"], "document": e["document"]["text"]}
        for e in batch.whole["results"]
    ]


@fault("results", api="rerank", harmless=True)
def rerank_no_documents(batch: Batch) -> None:
    """Results hold an index and a score, and no more."""
    for entry in batch.whole["results"]:
        del entry["document"]
