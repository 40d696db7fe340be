"""OpenAI's Completions, which takes a bare prompt and applies no template."""

import math
from collections.abc import Iterator

from ..reply import Logprob
from ..request import Request, Turn
from ..untrusted import Json, as_count, as_dict, as_text
from .base import Protocol, given
from .chat import ChatReader


class CompletionsReader(ChatReader):
    """A choice has `text` where chat's has a message or a delta."""

    def read_whole(self, body: Json) -> bool:
        is_read = super().read_whole(body)
        if is_read and self.reply.finish_reason is None and self._others:
            self.fail("prompts-mixed-up", "the first prompt got no choice", self.reply.raw)
        return is_read

    def _read_message(self, choice: Json) -> bool:
        self._read_delta(choice)
        return isinstance(choice.get("text"), str)

    def _read_delta(self, choice: Json) -> bool:
        self.reply.logprobs += _logprobs(as_dict(choice.get("logprobs")))
        return self._read_texts({"content": choice.get("text")})


def _logprobs(columns: Json) -> Iterator[Logprob]:
    tokens, values, tops = (
        column if isinstance(column := columns.get(key), list) else []
        for key in ("tokens", "token_logprobs", "top_logprobs")
    )
    for index, (token, value) in enumerate(zip(tokens, values, strict=False)):
        top = as_dict(tops[index]) if index < len(tops) else {}
        yield Logprob(as_text(token) or "", _number(value), [(k, _number(top[k])) for k in top])


def _number(value: object) -> float:
    return value if isinstance(value, int | float) else math.nan


class Completions(Protocol):
    name = "completions"
    path = "/completions"
    reader = CompletionsReader
    family = "completions"
    default_checks = ("smoke", "limits", "needle")
    lacks = frozenset(("max_completion_tokens", "tools"))
    # A model that only continues a text may end it at once, or go on in any voice.
    natural = frozenset(("empty-reply", "role-header-leak", "think-tag-leak"))

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json:
        return {}

    def body(self, request: Request) -> Json:
        body = request.common_fields
        body["prompt"] = "\n\n".join(turn.text for turn in request.turns)
        body["max_tokens"] = request.max_tokens
        body |= {key: request.fields.get(key) for key in ("stream_options", "response_format")}
        top = body.pop("top_logprobs", 1)
        if body.get("logprobs") is True:
            body["logprobs"] = top
        return given(body)

    def request(self, body: Json) -> Request:
        prompt = body.get("prompt")
        prompts = prompt if isinstance(prompt, list) else [prompt]
        texts = [text for text in prompts if isinstance(text, str)]
        return Request(body).with_fields(
            {
                "prompt": None,
                "messages": [Turn("user", text).message for text in texts],
                # Each prompt of a list gets its own choices.
                "n": (as_count(body.get("n")) or 1) * len(texts) if texts[1:] else body.get("n"),
                "top_logprobs": as_count(body.get("logprobs")),
            }
        )
