"""What embeddings and rerank share: each input gets numbers back, and nothing is generated."""

import re
from abc import abstractmethod

from ..reply import Problem
from ..request import Request
from ..untrusted import Json, as_count, as_dict, as_text, dumps
from .base import Protocol, Reader

# These chat fields concern generation. A tier's other fields are sent.
_OF_GENERATING = {"stream", "temperature", "top_p", "chat_template_kwargs", "ignore_eos"}
# Python writes these into JSON, which has no such words.
_NOT_A_NUMBER = re.compile(r"[\[,:]\s*-?(NaN|Infinity)\s*[\],}]")


class PoolingReader(Reader):
    @abstractmethod
    def entries_in(self, body: Json) -> list[Json] | None:
        """Return one entry per answered input, or None if the body is not of this API."""

    @abstractmethod
    def read_entries(self, entries: list[Json], inputs: list[str]) -> None: ...

    def read_whole(self, body: Json) -> bool:
        request = Request(self.reply.request)
        if not _counts_characters(as_dict(body.get("usage")), request):
            self.note_usage(body.get("usage"))
        if (entries := self.entries_in(body)) is not None:
            self.read_entries(entries, request.inputs)
        elif found := _NOT_A_NUMBER.search(self.reply.raw):
            self.fail("numbers-invalid", "the reply holds", found[1])
        return entries is not None

    def read_event(self, event: Json) -> bool:
        return False

    def end_stream(self) -> None:
        self.fail("reply-malformed", "this API has no streams", self.reply.raw)

    def refuse(self, code: str, message: str) -> None:
        self.reply.failure = self.reply.failure or Problem(code, message)

    def indices_of(self, entries: list[Json], inputs: list[str]) -> list[int]:
        """Return the input index of each entry. The reply fails if the indices are impossible."""
        told = [entry.get("index") for entry in entries]
        indices = [i for i in map(as_count, told) if i is not None and i < len(inputs)]
        if len(set(indices)) < len(entries):
            self.fail("index-wrong", f"for {len(inputs)} inputs the indices are", dumps(told))
        return indices


class Pooling(Protocol):
    generates = False

    @abstractmethod
    def fields_for(self, texts: list[str]) -> Json:
        """Return the fewest fields that make the model read these inputs."""

    def body(self, request: Request) -> Json:
        """Build a body, using the request's turns as its inputs if it has any."""
        fields = {k: v for k, v in request.common_fields.items() if k not in _OF_GENERATING}
        texts = [turn.text for turn in request.turns]
        return self.fields_for(texts) | fields if texts else fields

    def request(self, body: Json) -> Request:
        return Request(body)


def _counts_characters(usage: Json, request: Request) -> bool:
    """Detect usage in characters, as Infinity reports it even behind a router.

    Read as tokens, those counts would quadruple a window.
    """
    query = (as_text(request.fields.get("query")) or "").strip()
    characters = sum(len(query + text.strip()) for text in request.inputs)
    return characters in (usage.get("prompt_tokens"), usage.get("total_tokens"))
