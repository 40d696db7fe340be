"""A request to a model, whichever API carries it.

Checks, cases and evidence all write a request in the fields of a chat completion, since that is
the form that people know. Whatever chat has no field for stays in the form that its own API gave
it, so that it can be sent by that API again.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from . import untrusted
from .untrusted import Json, as_count, as_dict, as_dicts, as_text, dumps

REASONING_KEYS = ("reasoning", "reasoning_content")
_CAPS = ("max_tokens", "max_completion_tokens")
# Text Embeddings Inference calls the documents `texts`.
_INPUTS = ("documents", "texts", "input")
_TYPED = {
    *("messages", "tools", "tool_choice", "response_format", "reasoning_effort"),
    *("stream_options", *_CAPS),
}
_ENCODED_IMAGE = re.compile(r"data:image/[\w.+-]+;base64,[\w+/=]+")
# An image costs about as many tokens as this much text, however many bytes it has.
_CHARACTERS_AN_IMAGE = 2000


@dataclass
class ToolCall:
    id: str = ""
    type: str = ""
    name: str = ""
    raw_arguments: str = ""

    @property
    def arguments(self) -> Json | None:
        """Return the parsed arguments, or None unless they are exactly one JSON object."""
        parsed = untrusted.parse(self.raw_arguments.strip() or "{}")
        return parsed if isinstance(parsed, dict) else None

    @classmethod
    def of(cls, entry: Json) -> "ToolCall":
        function = as_dict(entry.get("function"))
        arguments = function.get("arguments", "")
        written = arguments if isinstance(arguments, str) else dumps(arguments)
        return cls(str(entry.get("id", "")), "function", str(function.get("name")), written)

    @property
    def entry(self) -> Json:
        """Return the call as it is listed in a message's `tool_calls`."""
        function = {"name": self.name, "arguments": self.raw_arguments}
        return {"id": self.id, "type": "function", "function": function}

    def __str__(self) -> str:
        return f"{self.name}({self.raw_arguments})"


@dataclass(frozen=True)
class Turn:
    """One chat message, with its common fields typed."""

    role: str
    # A list holds chat's content parts.
    content: str | list[Json]
    calls: list[ToolCall] = field(default_factory=list)
    # The id of the call that this turn answers.
    call_id: str | None = None
    reasoning: str = ""
    # Reasoning as Messages or Responses gave it, with the signature or id that must go back too.
    thoughts: list[Json] = field(default_factory=list)

    @property
    def parts(self) -> list[Json]:
        if isinstance(self.content, list):
            return self.content
        return [{"type": "text", "text": self.content}] if self.content else []

    @property
    def text(self) -> str:
        return "".join(as_text(part.get("text")) or "" for part in self.parts)

    @classmethod
    def of(cls, message: Json) -> "Turn":
        content = message.get("content") or message.get("refusal")
        return cls(
            as_text(message.get("role")) or "",
            as_dicts(content) or as_text(content) or "",
            [*map(ToolCall.of, as_dicts(message.get("tool_calls")))],
            as_text(message.get("tool_call_id")),
            as_text(message.get("reasoning") or message.get("reasoning_content")) or "",
            as_dicts(message.get("thinking_blocks")),
        )

    @property
    def message(self) -> Json:
        optional = {
            "tool_calls": [call.entry for call in self.calls],
            "tool_call_id": self.call_id,
            # Each engine reads only one of these two names.
            **dict.fromkeys(REASONING_KEYS, self.reasoning),
            "thinking_blocks": self.thoughts,
        }
        present = {key: value for key, value in optional.items() if value}
        return {"role": self.role, "content": self.content} | present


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
    """The reply must be JSON that fits the schema, or any JSON object if there is no schema."""

    schema: Json | None = None
    name: str = "reply"
    strict: bool | None = None


@dataclass(frozen=True)
class Request:
    fields: Json

    def with_fields(self, changes: Mapping[str, Any]) -> "Request":
        """Return a copy with these fields. A value of None removes its field."""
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
        """Return the texts to embed, or the documents to rank."""
        given = next((self.fields[key] for key in _INPUTS if key in self.fields), None)
        listed = given if isinstance(given, list) else [given]
        return [text for text in listed if isinstance(text, str)]

    @property
    def tool_definitions(self) -> list[Json]:
        return as_dicts(self.fields.get("tools"))

    @cached_property
    def tools(self) -> list[Tool]:
        return [Tool.of(as_dict(tool.get("function")) or tool) for tool in self.tool_definitions]

    @property
    def tool_names(self) -> list[str]:
        return [tool.name for tool in self.tools]

    @property
    def tool_choice(self) -> str | Tool | None:
        """Return the mode, or the one function that must be called."""
        choice = self.fields.get("tool_choice")
        function = as_dict(as_dict(choice).get("function"))
        return Tool.of(function) if function else as_text(choice)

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
    def includes_usage(self) -> bool:
        return bool(as_dict(self.fields.get("stream_options")).get("include_usage"))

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
        """Return the model, sampling and engines' own fields, which every API spells alike."""
        return {key: value for key, value in self.fields.items() if key not in _TYPED}

    @property
    def prompt(self) -> str:
        """Return everything that a chat template would render, as one text."""
        return weighed([self.fields.get("messages") or self.inputs, self.fields.get("tools")])


def weighed(body: object) -> str:
    """Return the body as JSON text whose length is a guide to its token count."""
    return _ENCODED_IMAGE.sub(" " * _CHARACTERS_AN_IMAGE, dumps(body))


def image_in(part: Json) -> Json:
    """Return the `url` and `detail` of an image part, and nothing for any other part."""
    image = part.get("image_url")
    return {"url": image} if isinstance(image, str) else as_dict(image)
