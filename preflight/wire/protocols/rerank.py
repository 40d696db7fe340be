"""The rerank API of Cohere and Jina, as vLLM, SGLang, llama.cpp and LiteLLM serve it."""

from itertools import pairwise

from .. import untrusted
from ..reply import Ranked
from ..untrusted import Json, as_count, as_dict, as_dicts, as_text, dumps
from .pooling import Pooling, PoolingReader

# Never change it: it is part of the fixed prompt, whose token count is compared between runs.
_QUERY = "What does the note say?"


class RerankReader(PoolingReader):
    def entries_in(self, body: Json) -> list[Json] | None:
        # SGLang and Text Embeddings Inference send the list bare.
        listed = body.get("results", body.get("data")) if body else untrusted.parse(self.reply.raw)
        if not isinstance(listed, list):
            return None
        entries = as_dicts(listed)
        return entries if all(e.keys() & {"relevance_score", "score"} for e in entries) else None

    def read_entries(self, entries: list[Json], inputs: list[str]) -> None:
        indices = self.indices_of(entries, inputs)
        scores = [
            ranked_entry.get("relevance_score", ranked_entry.get("score"))
            for ranked_entry in entries
        ]
        numbers = [float(s) for s in scores if isinstance(s, int | float) and type(s) is not bool]
        if len(numbers) < len(scores):
            self.fail("numbers-invalid", "a score is not a number", dumps(scores))
        top_n = as_count(self.reply.request.get("top_n"))
        if len(entries) < (due := min(top_n or len(inputs), len(inputs))):
            self.refuse("results-miscounted", f"{len(entries)} results, where {due} are due")
        if not self.reply.ok:
            return
        self.reply.ranking = [*map(Ranked, indices, numbers)]
        if len(entries) > due:
            self.defect("top-n-wrong", f"top_n is {top_n}, and {len(entries)} results came")
        if any(earlier < later for earlier, later in pairwise(numbers)):
            self.defect("results-unsorted", f"the scores do not fall: {self.reply}")
        for index, entry in zip(indices, entries, strict=True):
            echoed = entry.get("document", entry.get("text"))
            echoed = as_text(echoed) or as_text(as_dict(echoed).get("text"))
            if echoed != inputs[index] and echoed in inputs:
                seen = f"the result with index {index} holds document {inputs.index(echoed)}"
                self.refuse("index-wrong", seen)


class Rerank(Pooling):
    name = family = "rerank"
    path = "/rerank"
    reader = RerankReader
    default_checks = ("rerank", "input-parts", "long-input")

    def fields_for(self, texts: list[str]) -> Json:
        return {"query": _QUERY, "documents": texts}
