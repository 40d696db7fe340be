"""A chat reply, the same whether it was streamed or not."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from . import untrusted
from .untrusted import Json, as_count, as_dict, excerpt

# Qwen's soft no-think switch leaves this in front of the answer.
_EMPTY_THOUGHT = re.compile(r"\A\s*<think>\s*</think>")


class Problem(NamedTuple):
    """A finding code, and what was seen."""

    code: str
    message: str


@dataclass
class ToolCall:
    id: str = ""
    type: str = ""
    name: str = ""
    raw_arguments: str = ""

    @property
    def arguments(self) -> Json | None:
        """The parsed arguments; None unless they are exactly one JSON object."""
        parsed = untrusted.parse(self.raw_arguments.strip() or "{}")
        return parsed if isinstance(parsed, dict) else None

    def __str__(self) -> str:
        return f"{self.name}({self.raw_arguments})"


@dataclass(eq=False)
class Reply:
    """Filled in as bytes arrive, so that a cancelled request still shows what it got.

    Times are `time.perf_counter()` readings.
    """

    request: Json = field(repr=False)
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None
    usage: Json | None = None
    fingerprint: str | None = None
    # Why there is no usable reply; and departures from the protocol in a usable one.
    failure: Problem | None = None
    defects: list[Problem] = field(default_factory=list)
    raw: str = field(default="", repr=False)
    sent_at: float = 0
    ended_at: float = 0
    delta_times: list[float] = field(default_factory=list, repr=False)
    _message: Json | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        """A whole reply came back. Whether it is right is for the check to say."""
        return self.failure is None

    @property
    def streamed(self) -> bool:
        return bool(self.request.get("stream"))

    @property
    def text(self) -> str:
        """The content without the blank edges that engines trim differently."""
        return _EMPTY_THOUGHT.sub("", self.content).strip()

    @property
    def message(self) -> Json:
        """The assistant's turn, to send back as a client would."""
        if self._message is not None:
            return {key: value for key, value in self._message.items() if value not in (None, [])}
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.raw_arguments},
                }
                for call in self.calls
            ]
        return message

    @property
    def prompt_tokens(self) -> int | None:
        return as_count(as_dict(self.usage).get("prompt_tokens"))

    @property
    def output_tokens(self) -> int | None:
        return as_count(as_dict(self.usage).get("completion_tokens"))

    @property
    def cached_tokens(self) -> int | None:
        details = as_dict(as_dict(self.usage).get("prompt_tokens_details"))
        return as_count(details.get("cached_tokens"))

    @property
    def seconds(self) -> float:
        return self.ended_at - self.sent_at

    @property
    def ttft_ms(self) -> float | None:
        """To the first content, reasoning or tool-call delta; never the role delta."""
        return (self.delta_times[0] - self.sent_at) * 1000 if self.delta_times else None

    @property
    def gaps_ms(self) -> list[float]:
        return [(later - earlier) * 1000 for earlier, later in pairwise(self.delta_times)]

    def __str__(self) -> str:
        """What came back, short enough for a message."""
        if self.failure:
            return self.failure.message
        parts = [repr(self.text)] if self.text else []
        return excerpt(" ".join([*parts, *map(str, self.calls)])) or "an empty reply"
