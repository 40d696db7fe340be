"""Convert a request to a body of the Messages API, and back."""

from collections.abc import Iterator
from itertools import groupby

from ..request import Request, Tool, ToolCall, Turn, image_in
from ..untrusted import Json, as_dict, as_dicts, as_text, dumps
from .base import given, only, without

_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_MODES = {own: chat for chat, own in _CHOICES.items()}
_SYSTEM_ROLES = ("system", "developer")
_THOUGHTS = ("thinking", "redacted_thinking")
_FUNCTION_KEYS = ("name", "description", "strict")
_LEAST_THINKING = 1024  # The API takes no smaller budget.
_ANSWER_ROOM = 128
_USUAL_CAP = 4096  # The API requires a cap.


def to_body(request: Request) -> Json:
    body = without(request.common_fields, "stop", "store", "parallel_tool_calls", "user")
    body["max_tokens"] = cap = request.max_tokens or _USUAL_CAP
    system = [m for m in request.messages if m.get("role") in _SYSTEM_ROLES]
    others = [m for m in request.messages if m.get("role") not in _SYSTEM_ROLES]
    body["system"] = _content(system) or body.get("system")
    body["messages"] = [
        {"role": "assistant" if run[0].get("role") == "assistant" else "user"}
        | {"content": _content(run)}
        for run in _runs(others)
    ]
    body["stop_sequences"] = request.stop or None
    body["tools"] = [*map(_tool, request.tool_definitions)] or None
    body["tool_choice"] = _tool_choice(request)
    if user := request.fields.get("user"):
        body["metadata"] = as_dict(body.get("metadata")) | {"user_id": user}
    if body.get("thinking") == {"type": "enabled"}:
        budget = {"budget_tokens": max(_LEAST_THINKING, cap - _ANSWER_ROOM)}
        body["thinking"] = body["thinking"] | budget if cap > _LEAST_THINKING else None
    wanted, effort = request.format, request.reasoning_effort
    schema = wanted and {"type": "json_schema", "schema": wanted.schema or {"type": "object"}}
    config = as_dict(body.get("output_config")) | given({"format": schema, "effort": effort})
    return given(body | {"output_config": config or None})


def _runs(messages: list[Json]) -> list[list[Json]]:
    """Group the turns that make one message, such as tool results and the user's next words."""
    runs: list[list[Json]] = []
    for before, message in zip([{}, *messages], messages, strict=False):
        is_assistant = message.get("role") == "assistant"
        if before.get("tool_calls") if is_assistant else before.get("role") == "tool":
            runs[-1].append(message)
        else:
            runs.append([message])
    return runs


def _content(messages: list[Json]) -> str | list[Json]:
    blocks = [block for message in messages for block in _blocks(message)]
    text = messages[0].get("content") if len(messages) == 1 else None
    return text if isinstance(text, str) and blocks == [{"type": "text", "text": text}] else blocks


def _blocks(message: Json) -> list[Json]:
    turn = Turn.of(message)
    blocks = [_block(part) for part in turn.parts if part.get("text") != ""]
    if turn.role == "tool":
        content = turn.content if isinstance(turn.content, str) else blocks
        result = {"type": "tool_result", "tool_use_id": turn.call_id, "content": content}
        blocks = [result | only(message, "is_error")]
    thoughts = [thought for thought in turn.thoughts if thought.get("type") in _THOUGHTS]
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments or {}}
        | only(entry, "cache_control", "caller")
        for call, entry in zip(turn.calls, as_dicts(message.get("tool_calls")), strict=True)
    ]
    blocks = [*(thoughts or _unsigned(turn.reasoning)), *blocks, *calls]
    return [*blocks[:-1], blocks[-1] | only(message, "cache_control")] if blocks else []


def _unsigned(reasoning: str) -> list[Json]:
    return [{"type": "thinking", "thinking": reasoning, "signature": ""}] if reasoning else []


def _block(part: Json) -> Json:
    if not (url := as_text(image_in(part).get("url"))):
        return without(part, "annotations", "logprobs")
    head, _, data = url.partition(";base64,")
    source = {"type": "url", "url": url}
    if head.startswith("data:") and data:
        source = {"type": "base64", "media_type": head.removeprefix("data:"), "data": data}
    return without(part, "image_url") | {"type": "image", "source": source}


def _tool(tool: Json) -> Json:
    if not (function := as_dict(tool.get("function"))):
        return tool
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    about = only(function, *_FUNCTION_KEYS) | {"input_schema": schema}
    return about | without(tool, "type", "function")


def _tool_choice(request: Request) -> Json | None:
    choice, parallel = request.tool_choice, request.fields.get("parallel_tool_calls")
    if choice is None and (parallel is None or not request.tools):
        return None
    own: Json = (
        {"type": "tool", "name": choice.name}
        if isinstance(choice, Tool)
        else {"type": _CHOICES.get(choice or "auto", choice)}
    )
    return own if parallel is None else own | {"disable_parallel_tool_use": not parallel}


def to_request(body: Json) -> Request:
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    messages = [*system, *as_dicts(body.get("messages"))]
    choice, config, metadata = (
        as_dict(body.get(key)) for key in ("tool_choice", "output_config", "metadata")
    )
    # `output_format` is the beta's name for `output_config.format`.
    schema = as_dict(config.get("format") or body.get("output_format")).get("schema")
    named = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    is_serial = choice.get("disable_parallel_tool_use")
    return Request(without(body, "system", "stop_sequences", "output_format")).with_fields(
        {
            "messages": [turn for message in messages for turn in _turns(message)],
            "tools": [*map(_chat_tool, as_dicts(body.get("tools")))] or None,
            "tool_choice": {"type": "function", "function": only(choice, "name")}
            if choice.get("name")
            else _MODES.get(str(choice.get("type"))),
            "parallel_tool_calls": None if is_serial is None else not is_serial,
            "response_format": None if schema is None else named,
            "reasoning_effort": config.get("effort"),
            "output_config": without(config, "format", "effort") or None,
            "stop": body.get("stop_sequences"),
            "user": metadata.get("user_id"),
            "metadata": without(metadata, "user_id") or None,
        }
    )


def _turns(message: Json) -> Iterator[Json]:
    role, blocks = as_text(message.get("role")) or "", as_dicts(message.get("content"))
    if not blocks:
        yield Turn(role, as_text(message.get("content")) or "").message
    elif role == "assistant":
        # A chat turn holds reasoning, then content, then calls. Any other order starts a new one.
        ranks = [0 if b.get("type") in _THOUGHTS else 1 + _is_call(b) for b in blocks]
        starts = [i for i, rank in enumerate(ranks) if i == 0 or rank < ranks[i - 1]]
        for start, end in zip(starts, [*starts[1:], len(blocks)], strict=True):
            yield _assistant_turn(blocks[start:end], is_split=len(starts) > 1)
    else:
        for is_result, group in groupby(blocks, lambda block: block.get("type") == "tool_result"):
            run = list(group)
            if is_result:
                yield from map(_result_turn, run)
            else:
                yield Turn(role, _chat_content(run, is_alone=len(run) == len(blocks))).message


def _is_call(block: Json) -> bool:
    return block.get("type") == "tool_use"


def _assistant_turn(blocks: list[Json], *, is_split: bool) -> Json:
    thoughts = [block for block in blocks if block.get("type") in _THOUGHTS]
    reasoning = "".join(as_text(thought.get("thinking")) or "" for thought in thoughts)
    said = [block for block in blocks[len(thoughts) :] if not _is_call(block)]
    content = _chat_content(said, is_alone=said == blocks and not is_split)
    signed = [] if thoughts == _unsigned(reasoning) else thoughts
    calls = [
        ToolCall(str(b.get("id")), "function", str(b.get("name")), dumps(b.get("input", {}))).entry
        | without(b, "type", "id", "name", "input")
        for b in filter(_is_call, blocks)
    ]
    message = Turn("assistant", content, reasoning=reasoning, thoughts=signed).message
    return message | given({"tool_calls": calls or None})


def _result_turn(block: Json) -> Json:
    content = block.get("content")
    content = as_text(content) or _chat_content(as_dicts(content), is_alone=True)
    turn = Turn("tool", content, call_id=as_text(block.get("tool_use_id")))
    return turn.message | without(block, "type", "tool_use_id", "content")


def _chat_content(blocks: list[Json], *, is_alone: bool) -> str | list[Json]:
    """Return chat content. Text beside other blocks has to be a block, and reads as a string."""
    match blocks:
        case [{"type": "text", "text": str(text), **rest}] if not (rest or is_alone):
            return text
    return [*map(_chat_part, blocks)] or ""


def _chat_part(block: Json) -> Json:
    match block:
        case {"type": "image", "source": {"url": str(url)}}:
            pass
        case {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}:
            url = f"data:{media_type};base64,{data}"
        case _:
            return block
    return without(block, "source") | {"type": "image_url", "image_url": {"url": url}}


def _chat_tool(tool: Json) -> Json:
    if "input_schema" not in tool:
        return tool
    function = only(tool, *_FUNCTION_KEYS) | {"parameters": tool["input_schema"]}
    rest = without(tool, "type", "input_schema", *_FUNCTION_KEYS)
    return {"type": "function", "function": function} | rest
