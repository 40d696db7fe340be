"""Read a chat reply back for an API that translates it, so that chat's faults show there too."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from .exchange import Exchange, Json, RefusalError

Kind = Literal["reasoning", "text", "call"]


@dataclass
class Part:
    kind: Kind
    pieces: list[str] = field(default_factory=list)
    call_id: str = ""
    name: str = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass
class Answer:
    parts: list[Part] = field(default_factory=list)
    # None where the stream was cut, or is an `error`.
    finish: str | None = None
    usage: Json = field(default_factory=dict)
    error: Json | None = None

    @property
    def cached_tokens(self) -> int | None:
        return (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens")

    def add(self, delta: Json) -> None:
        self._extend("reasoning", delta.get("reasoning") or delta.get("reasoning_content"))
        self._extend("text", delta.get("content"))
        for entry in delta.get("tool_calls") or ():
            if name := entry["function"].get("name"):
                self.parts.append(Part("call", [], entry.get("id", ""), name))
            self._extend("call", entry["function"].get("arguments"))

    def _extend(self, kind: Kind, piece: object) -> None:
        if piece:
            if not self.parts or self.parts[-1].kind != kind:
                self.parts.append(Part(kind))
            self.parts[-1].pieces.append(str(piece))


def read_answer(exchange: Exchange) -> Answer:
    answer = Answer()
    for body in exchange.bodies():
        answer.usage = body.get("usage") or answer.usage
        answer.error = body if "error" in body else answer.error
        for choice in body.get("choices", ())[:1]:
            answer.add(choice.get("delta") or choice.get("message") or {})
            answer.finish = choice.get("finish_reason") or answer.finish
    return answer


@contextmanager
def refusing_bad_shapes() -> Iterator[None]:
    try:
        yield
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise RefusalError(400, f"The request is not valid: {error!r}") from None
