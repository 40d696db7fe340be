"""A reply, the same whichever API it came by, and whether it was streamed or not."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from . import untrusted
from .request import Request, ToolCall, Turn
from .untrusted import Json, as_count, as_dict, dumps, excerpt
from .vector import Vector

__all__ = ["Logprob", "Problem", "Ranked", "Reply", "ToolCall"]

# Qwen's soft no-think switch leaves this in front of the answer.
_EMPTY_THOUGHT = re.compile(r"\A\s*<think>\s*</think>")
# When the cap falls inside markup, a parser can't yet know what the markup starts, and some return
# it as content: one tag, or a header such as gpt-oss's "<|start|>assistant<|channel|>final". A
# header has no prose and no token twice, and it has ended once its message begins.
_CUT_MARKUP = re.compile(
    r"<[^\s<>]{1,40}>|\[/?[A-Z_]{3,20}\]|◁/?\w{1,20}▷"
    r"|(?!.*(<[^<>]{1,40}>).*\1)(?!.*<\|message\|>)(?=<|to=.*<)"
    r"(?:(?:<[|｜][^\s<>]{1,40}>(?:[a-z][a-z\d_.:]{0,60}+)?|to(?:=[\w.-]{0,80}+)?) ?){1,5}"
)
_LONGEST_HEADER = 200


class Problem(NamedTuple):
    """A finding code, and what was seen."""

    code: str
    message: str


class Logprob(NamedTuple):
    """One token's logprobs. A figure that the serve did not give as a number is NaN."""

    token: str
    logprob: float
    top: list[tuple[str, float]]


class Ranked(NamedTuple):
    """A document's index in the request, and its score."""

    document: int
    score: float


@dataclass(eq=False)
class Reply:
    """A reply is filled in as bytes arrive, so that a cancelled request still shows what it got.

    `request` and `raw` are what was on the wire, and `asked` is what the request meant.
    `finish_reason` and `usage` are in chat's words. Times are `time.perf_counter()` readings.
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
    # `failure` says why there is no usable reply. `defects` are protocol errors in a usable one.
    failure: Problem | None = None
    defects: list[Problem] = field(default_factory=list)
    raw: str = field(default="", repr=False)
    sent_at: float = 0
    ended_at: float = 0
    delta_times: list[float] = field(default_factory=list, repr=False)
    # Fields of the assistant's turn that have to go back exactly as the serve wrote them.
    message_fields: Json = field(default_factory=dict, repr=False)
    method: str = field(default="POST", repr=False)
    url: str = ""
    # This is None for a route that is not a model API.
    api: str | None = "chat"
    logprobs: list[Logprob] = field(default_factory=list, repr=False)
    # The ids of the generated tokens, where the engine was asked for them and gives them.
    token_ids: list[int] = field(default_factory=list, repr=False)
    # The further choices, if `n` asked for more than one. `usage` covers all of them.
    other_choices: list["Reply"] = field(default_factory=list, repr=False)
    # Embeddings are in the order of the inputs, and rerank results in the order of the reply.
    vectors: list[Vector] = field(default_factory=list, repr=False)
    ranking: list[Ranked] = field(default_factory=list)
    # The model's reason for declining, where the API has a field for that.
    refusal: str = ""
    # The reply's id in the chunks that brought something, noted each time that it changes.
    chunk_ids: list[str] = field(default_factory=list, repr=False)

    @property
    def choices(self) -> list["Reply"]:
        return [self, *self.other_choices]

    @cached_property
    def asked(self) -> Request:
        return Request(self.request)

    @cached_property
    def json(self) -> Json:
        """Return the body, if it is one JSON object and no error."""
        return {} if self.failure else as_dict(untrusted.parse(self.raw))

    @cached_property
    def sent_text(self) -> str:
        """Return the request as JSON text, to recognise what a reply only repeats."""
        return dumps(self.request)

    @property
    def ok(self) -> bool:
        """Return whether a whole reply came back. The check decides whether it is right."""
        return self.failure is None

    @property
    def streamed(self) -> bool:
        return self.asked.stream

    @property
    def text(self) -> str:
        """Return the content, without outer white space or markup that the cap left unfinished."""
        text = _EMPTY_THOUGHT.sub("", self.content).strip()
        may_be_markup = self.finish_reason == "length" and len(text) <= _LONGEST_HEADER
        return "" if may_be_markup and _CUT_MARKUP.fullmatch(text) else text

    @property
    def ended_in_thought(self) -> bool:
        """Return whether the cap fell before the answer began, so that no answer can be graded."""
        has_thought = bool(self.reasoning.strip() or self.reasoning_tokens)
        return self.finish_reason == "length" and has_thought and not (self.text or self.calls)

    @property
    def message(self) -> Json:
        """Return the assistant's turn, reasoning included, to send back as a client would."""
        message = Turn("assistant", self.content, self.calls).message | self.message_fields
        return {key: value for key, value in message.items() if value not in (None, [])}

    @property
    def prompt_tokens(self) -> int | None:
        return as_count(as_dict(self.usage).get("prompt_tokens"))

    @property
    def output_tokens(self) -> int | None:
        return as_count(as_dict(self.usage).get("completion_tokens"))

    @property
    def total_tokens(self) -> int | None:
        return as_count(as_dict(self.usage).get("total_tokens"))

    @property
    def reasoning_tokens(self) -> int | None:
        details = as_dict(as_dict(self.usage).get("completion_tokens_details"))
        return as_count(details.get("reasoning_tokens"))

    @property
    def cached_tokens(self) -> int | None:
        details = as_dict(as_dict(self.usage).get("prompt_tokens_details"))
        return as_count(details.get("cached_tokens"))

    @property
    def seconds(self) -> float:
        return self.ended_at - self.sent_at

    @property
    def ttft_ms(self) -> float | None:
        """Return the time to the first content, reasoning or tool-call delta."""
        return (self.delta_times[0] - self.sent_at) * 1000 if self.delta_times else None

    @property
    def gaps_ms(self) -> list[float]:
        return [(later - earlier) * 1000 for earlier, later in pairwise(self.delta_times)]

    def __str__(self) -> str:
        """Return what came back, short enough for a message."""
        if self.failure:
            return self.failure.message
        if self.vectors:
            return f"{len(self.vectors)} x {len(self.vectors[0]):,} numbers"
        if self.ranking:
            return excerpt(", ".join(f"#{index}: {score:.4g}" for index, score in self.ranking))
        parts = [repr(self.text)] if self.text else []
        return excerpt(" ".join([*parts, *map(str, self.calls)])) or "an empty reply"
