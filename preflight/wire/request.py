"""What is asked of a model, whichever API carries it.

Checks, cases and evidence all write a request in the fields of a chat completion, since that is
the form that people know. This class is the only reader of that notation.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from . import untrusted
from .untrusted import Json, as_count, as_dict, as_dicts, as_text, dumps

_CAPS = ("max_tokens", "max_completion_tokens")
_TYPED = {
    *("messages", "tools", "tool_choice", "response_format", "reasoning_effort"),
    *("stream_options", *_CAPS),
}
_ENCODED_IMAGE = re.compile(r"data:image/[\w.+-]+;base64,[\w+/=]+")
# A picture costs about as many tokens as this much text, however many bytes it has.
_CHARACTERS_AN_IMAGE = 2000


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


@dataclass(frozen=True)
class Image:
    url: str

    @property
    def encoded(self) -> tuple[str, str] | None:
        """The media type and the base64 of a data URL."""
        head, _, data = self.url.partition(";base64,")
        return (head.removeprefix("data:"), data) if head.startswith("data:") and data else None


@dataclass(frozen=True)
class Turn:
    role: str
    # A list is content that was sent as parts.
    content: str | list[str | Image]
    calls: list[ToolCall] = field(default_factory=list)
    # Of the call that this turn is the result of.
    call_id: str | None = None
    reasoning: str = ""
    # Reasoning as Messages or Responses gave it, with the signature or id that must go back too.
    thoughts: list[Json] = field(default_factory=list)
    cache_control: Json | None = None

    @property
    def text(self) -> str:
        parts = [self.content] if isinstance(self.content, str) else self.content
        return "".join(part for part in parts if isinstance(part, str))

    @classmethod
    def of(cls, message: Json) -> "Turn":
        content = message.get("content")
        parts = [*map(_part_in, as_dicts(content))]
        return cls(
            str(message.get("role")),
            parts or as_text(content) or "",
            [*map(_call_in, as_dicts(message.get("tool_calls")))],
            as_text(message.get("tool_call_id")),
            as_text(message.get("reasoning") or message.get("reasoning_content")) or "",
            as_dicts(message.get("thinking_blocks")),
            as_dict(message.get("cache_control")) or None,
        )

    @property
    def message(self) -> Json:
        message: Json = {"role": self.role, "content": self.content}
        if isinstance(self.content, list):
            message["content"] = [*map(_written, self.content)]
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.raw_arguments},
                }
                for call in self.calls
            ]
        if self.call_id:
            message["tool_call_id"] = self.call_id
        return message


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None

    @classmethod
    def of(cls, function: Json) -> "Tool":
        rest = (function.get(key) for key in ("description", "parameters", "strict"))
        return cls(str(function.get("name")), *rest)


@dataclass(frozen=True)
class Format:
    """JSON is demanded: by this schema, or with none any object."""

    schema: Json | None = None
    name: str = "reply"
    strict: bool | None = None


@dataclass(frozen=True)
class Request:
    fields: Json

    def with_fields(self, changes: Mapping[str, Any]) -> "Request":
        """A value of None takes its field out."""
        merged = self.fields | dict(changes)
        return Request({key: value for key, value in merged.items() if value is not None})

    def with_turns(self, turns: list[Turn]) -> "Request":
        return self.with_fields({"messages": [turn.message for turn in turns]})

    @property
    def messages(self) -> list[Json]:
        return as_dicts(self.fields.get("messages"))

    @cached_property
    def turns(self) -> list[Turn]:
        return [*map(Turn.of, self.messages)]

    @cached_property
    def inputs(self) -> list[str]:
        """The texts to embed, or the documents to rank."""
        given = self.fields.get("documents", self.fields.get("input"))
        return [
            each for each in (given if isinstance(given, list) else [given]) if type(each) is str
        ]

    @property
    def tool_definitions(self) -> list[Json]:
        return as_dicts(self.fields.get("tools"))

    @cached_property
    def tools(self) -> list[Tool]:
        return [Tool.of(as_dict(tool.get("function"))) for tool in self.tool_definitions]

    @property
    def tool_names(self) -> list[str]:
        return [tool.name for tool in self.tools]

    @property
    def tool_choice(self) -> str | Tool | None:
        """A mode, or the one tool that must be called."""
        choice = self.fields.get("tool_choice")
        return Tool.of(as_dict(choice.get("function"))) if isinstance(choice, dict) else choice

    @property
    def format(self) -> Format | None:
        wanted = as_dict(self.fields.get("response_format"))
        if wanted.get("type") not in ("json_object", "json_schema"):
            return None
        named = as_dict(wanted.get("json_schema"))
        return Format(named.get("schema"), named.get("name", Format.name), named.get("strict"))

    @property
    def max_tokens(self) -> int | None:
        return next(filter(None, (as_count(self.fields.get(key)) for key in _CAPS)), None)

    @property
    def stop(self) -> list[str]:
        stop = self.fields.get("stop") or []
        return stop if isinstance(stop, list) else [stop]

    @property
    def stream(self) -> bool:
        return bool(self.fields.get("stream"))

    @property
    def choices(self) -> int:
        return as_count(self.fields.get("n")) or 1

    @property
    def model(self) -> str | None:
        return as_text(self.fields.get("model"))

    @property
    def wants_logprobs(self) -> bool:
        return bool(self.fields.get("logprobs"))

    @property
    def top_logprobs(self) -> int:
        return as_count(self.fields.get("top_logprobs")) or 0

    @property
    def is_greedy(self) -> bool:
        return self.fields.get("temperature") == 0

    @property
    def reasoning_effort(self) -> str | None:
        return as_text(self.fields.get("reasoning_effort"))

    @property
    def common_fields(self) -> Json:
        """The model, sampling and engines' own fields, which every API spells alike."""
        return {key: value for key, value in self.fields.items() if key not in _TYPED}

    @property
    def prompt(self) -> str:
        """All that a template would lay out, as one text."""
        return weighed([self.fields.get("messages") or self.inputs, self.fields.get("tools")])


def weighed(body: object) -> str:
    """As JSON text whose length says how many tokens it may have."""
    return _ENCODED_IMAGE.sub(" " * _CHARACTERS_AN_IMAGE, dumps(body))


def _part_in(part: Json) -> str | Image:
    url = as_text(as_dict(image := part.get("image_url")).get("url")) or as_text(image)
    return Image(url) if url else as_text(part.get("text")) or ""


def _written(part: str | Image) -> Json:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": part.url}}
    return {"type": "text", "text": part}


def _call_in(entry: Json) -> ToolCall:
    function = as_dict(entry.get("function"))
    arguments = function.get("arguments", "")
    written = arguments if isinstance(arguments, str) else dumps(arguments)
    return ToolCall(str(entry.get("id", "")), "function", str(function.get("name")), written)
