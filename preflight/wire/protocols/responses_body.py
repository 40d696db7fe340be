"""Convert a request to a body of the Responses API, and back."""

from collections.abc import Iterator

from ..request import Format, Request, ToolCall, Turn, image_in
from ..untrusted import Json, as_dict, as_dicts, as_text
from .base import given, only, without

# This `type` marks the system turn that came from `instructions`, and goes back there.
_INSTRUCTIONS = "instructions"
_ITEM_KEYS = ("id", "status", "phase")
# An assistant's turn is written as items in this order.
_RANKS = {"reasoning": 0, "assistant": 1, "function_call": 2}


def to_body(request: Request) -> Json:
    body, messages = request.common_fields, request.messages
    if messages and messages[0].get("type") == _INSTRUCTIONS:
        body["instructions"], messages = Turn.of(messages[0]).text, messages[1:]
    body["input"] = [item for message in messages for item in _items(message)]
    body["max_output_tokens"] = request.max_tokens
    tools = (without(tool, "cache_control") for tool in request.tool_definitions)
    body["tools"] = [_flat(tool, "function") for tool in tools] or None
    choice = request.fields.get("tool_choice")
    body["tool_choice"] = _flat(choice, "function") if isinstance(choice, dict) else choice
    if wanted := _flat(as_dict(request.fields.get("response_format")), "json_schema"):
        name = {"name": Format.name} if "schema" in wanted else {}
        body["text"] = as_dict(body.get("text")) | {"format": name | wanted}
    if request.reasoning_effort:
        body["reasoning"] = as_dict(body.get("reasoning")) | {"effort": request.reasoning_effort}
    return given(body)


def _flat(holder: Json, kind: str) -> Json:
    """Flatten a function or a schema. Chat nests its fields under its type; Responses does not."""
    nested = as_dict(holder.get(kind))
    return {"type": kind} | without(holder, kind) | given(nested) if nested else holder


def _items(message: Json) -> Iterator[Json]:
    turn = Turn.of(message)
    if not turn.role:
        yield message
        return
    content: object = turn.content
    # Engines take an assistant's parts only in an output item that a serve wrote.
    if turn.role == "assistant" and message.get("type") != "message":
        content = turn.text
    elif isinstance(turn.content, list):
        content = [_part(part, turn.role) for part in turn.content]
    thoughts = [thought for thought in turn.thoughts if thought.get("type") == "reasoning"]
    yield from thoughts or _unsigned(turn.reasoning)
    if turn.role == "tool":
        result = {"type": "function_call_output", "call_id": turn.call_id, "output": content}
        yield result | only(message, *_ITEM_KEYS)
    elif content or not (turn.calls or thoughts):
        yield {"role": turn.role, "content": content} | only(message, "type", *_ITEM_KEYS)
    for call, entry in zip(turn.calls, as_dicts(message.get("tool_calls")), strict=True):
        written = {"call_id": call.id, "name": call.name, "arguments": call.raw_arguments}
        yield {"type": "function_call"} | written | as_dict(entry.get("item"))


def _unsigned(reasoning: str) -> list[Json]:
    content = [{"type": "reasoning_text", "text": reasoning}]
    item = {"type": "reasoning", "id": "rs_0", "summary": [], "content": content}
    return [item] if reasoning else []


def _part(part: Json, role: str) -> Json:
    part = without(part, "cache_control", "citations")
    if image := image_in(part):
        detail = image.get("detail", "auto")
        return part | {"type": "input_image", "image_url": image.get("url"), "detail": detail}
    if part.get("type", "text") == "text":
        return part | {"type": "output_text" if role == "assistant" else "input_text"}
    return part


def to_request(body: Json) -> Request:
    said, instructions = body.get("input"), as_text(body.get("instructions"))
    items = [{"role": "user", "content": said}] if isinstance(said, str) else as_dicts(said)
    messages = [_turn(run) for run in _runs(items)]
    if instructions:
        messages.insert(0, Turn("system", instructions).message | {"type": _INSTRUCTIONS})
    text, reasoning = as_dict(body.get("text")), as_dict(body.get("reasoning"))
    choice = body.get("tool_choice")
    return Request(without(body, "input", "instructions", "max_output_tokens")).with_fields(
        {
            "messages": messages,
            "tools": [_nested(tool, "function") for tool in as_dicts(body.get("tools"))] or None,
            "tool_choice": _nested(choice, "function") if isinstance(choice, dict) else choice,
            "response_format": _nested(as_dict(text.get("format")), "json_schema") or None,
            "text": without(text, "format") or None,
            "reasoning_effort": reasoning.get("effort"),
            "reasoning": without(reasoning, "effort") or None,
            "max_tokens": body.get("max_output_tokens"),
        }
    )


def _nested(holder: Json, kind: str) -> Json:
    return {"type": kind, kind: without(holder, "type")} if holder.get("type") == kind else holder


def _rank(item: Json) -> int | None:
    return _RANKS.get(str(item.get("role") or item.get("type")))


def _runs(items: list[Json]) -> list[list[Json]]:
    """Group the items that make one turn: an assistant's reasoning, one message, and calls."""
    runs: list[list[Json]] = []
    for item in items:
        rank, before = _rank(item), _rank(runs[-1][-1]) if runs else None
        if rank is None or before is None or rank < before or rank == before == _RANKS["assistant"]:
            runs.append([])
        runs[-1].append(item)
    return runs


def _turn(run: list[Json]) -> Json:
    first = run[0]
    if first.get("type") == "function_call_output":
        turn = Turn("tool", _chat_content(first.get("output")), [], as_text(first.get("call_id")))
        return turn.message | without(first, "type", "call_id", "output")
    if _rank(first) is None:
        return (
            first | {"content": _chat_content(first.get("content"))} if "role" in first else first
        )
    thoughts = [item for item in run if item.get("type") == "reasoning"]
    reasoning = "".join(texts_in(thoughts, "reasoning"))
    signed = [] if thoughts == _unsigned(reasoning) else thoughts
    said = next((item for item in run if "role" in item), {})
    turn = Turn("assistant", _chat_content(said.get("content")), [], None, reasoning, signed)
    calls = [_chat_call(item) for item in run if item.get("type") == "function_call"]
    return said | turn.message | given({"tool_calls": calls or None})


def _chat_call(item: Json) -> Json:
    call = ToolCall.of({"id": item.get("call_id", ""), "function": item})
    rest = without(item, "type", "call_id", "name", "arguments")
    return call.entry | given({"item": rest or None})


def _chat_content(content: object) -> str | list[Json]:
    return as_text(content) or [*map(_chat_part, as_dicts(content))] or ""


def _chat_part(part: Json) -> Json:
    if part.get("type") in ("input_text", "output_text"):
        return part | {"type": "text"}
    if part.get("type") == "input_image" and (url := as_text(part.get("image_url"))):
        detail = {} if part.get("detail") == "auto" else only(part, "detail")
        return without(part, "detail") | {"type": "image_url", "image_url": {"url": url} | detail}
    return part


def texts_in(items: list[Json], kind: str, key: str = "text") -> list[str]:
    """Return the texts in the parts of the items of one kind."""
    chosen = (item for item in items if item.get("type") == kind)
    parts = (
        part for item in chosen for part in as_dicts(item.get("content") or item.get("summary"))
    )
    return [text for part in parts if (text := as_text(part.get(key)))]
