"""OpenAI's Embeddings."""

from ..untrusted import Json, as_dicts, dumps
from ..vector import Vector
from .pooling import Pooling, PoolingReader

# No index can store more: it is about the largest float32.
_LONGEST = 3.4e38


class EmbeddingsReader(PoolingReader):
    def entries_in(self, body: Json) -> list[Json] | None:
        if not isinstance(body.get("data"), list):
            return None
        entries = as_dicts(body["data"])
        # Clients go by position where there is no index.
        numbered = [{"index": index} | entry for index, entry in enumerate(entries)]
        return numbered if all("embedding" in entry for entry in entries) else None

    def read_entries(self, entries: list[Json], inputs: list[str]) -> None:
        if len(entries) != len(inputs):
            self.refuse("results-miscounted", f"{len(entries)} vectors for {len(inputs)} inputs")
        indices = self.indices_of(entries, inputs)
        vectors = [self._vector(entry["embedding"]) for entry in entries]
        if len(widths := sorted({len(vector) for vector in vectors})) > 1:
            self.refuse("numbers-invalid", f"one reply has vectors of {widths[:4]} numbers")
        if self.reply.ok:
            self.reply.vectors = [
                vector for _, vector in sorted(zip(indices, vectors, strict=True))
            ]

    def _vector(self, sent: object) -> Vector:
        vector = Vector.of_base64(sent) if isinstance(sent, str) else Vector()
        if isinstance(sent, list) and {*map(type, sent)} <= {int, float}:
            vector = Vector(sent)
        if not vector:
            self.fail("numbers-invalid", "a vector is not a list of numbers", dumps(sent))
        elif not 0 < vector.length < _LONGEST:
            what = "not finite" if any(vector) else "all zeros"
            self.fail("numbers-invalid", f"a vector is {what}", str(vector[:8]))
        return vector


class Embeddings(Pooling):
    name = family = "embeddings"
    path = "/embeddings"
    reader = EmbeddingsReader
    default_checks = ("embeddings", "input-parts", "long-input")

    def fields_for(self, texts: list[str]) -> Json:
        return {"input": texts}
