"""Anthropic's Messages, as a translation to and from a chat request."""

import json
from collections.abc import Iterator

from .adapter import Answer, Part, read_answer, refusing_bad_shapes
from .engine import SimEngine
from .exchange import Exchange, Json, RefusalError

# Claude Code starts `system` with such a line, which is for the API and not for the model.
BILLING_LINE = "x-anthropic-billing-header"
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


def answer(engine: SimEngine, body: Json, api_key: str) -> Exchange:
    if "max_tokens" not in body:
        raise RefusalError(400, "max_tokens: Field required")
    exchange = engine.read(_as_chat(body), api_key, "messages")
    engine.answer(exchange)
    said = read_answer(exchange)
    exchange.whole = _message(exchange, said)
    exchange.events = list(_events(exchange.whole, said)) if exchange.streamed else []
    return exchange


def count_tokens(engine: SimEngine, body: Json, api_key: str) -> int:
    return engine.read(_as_chat(body), api_key, "messages").prompt_tokens


def error(in_chat: Json) -> Json:
    told = {"type": "invalid_request_error", "message": in_chat["error"]["message"]}
    return {"type": "error", "error": told}


def _as_chat(body: Json) -> Json:
    with refusing_bad_shapes():
        said = body.get("system") or []
        if isinstance(said, list):
            said = [block for block in said if not block["text"].startswith(BILLING_LINE)]
        system = [{"role": "system", "content": said}] if said else []
        choice = body.get("tool_choice") or {"type": "auto"}
        mode = {"auto": "auto", "any": "required", "none": "none", "tool": {"function": choice}}
        wanted = (body.get("output_config") or {}).get("format") or {}
        switch = (body.get("thinking") or {}).get("type")
        # A tool with a type of its own, such as a web search, is one that the simulator lacks.
        own = [tool for tool in body.get("tools") or () if tool.get("type", "custom") == "custom"]
        tools = [tool | {"parameters": tool["input_schema"]} for tool in own]
        return {
            "chat_template_kwargs": {"enable_thinking": switch and switch != "disabled"},
            **body,
            "messages": [
                *system,
                *(turn for message in body["messages"] for turn in _turns(message)),
            ],
            "tools": [{"function": _without(tool, "input_schema")} for tool in tools],
            "tool_choice": mode[choice["type"]],
            "parallel_tool_calls": not choice.get("disable_parallel_tool_use"),
            "response_format": {"type": wanted.get("type"), "json_schema": wanted},
            "stop": body.get("stop_sequences"),
            "stream_options": {"include_usage": True},
        }


def _without(table: Json, key: str) -> Json:
    return {name: value for name, value in table.items() if name != key}


def _turns(message: Json) -> Iterator[Json]:
    if isinstance(message["content"], str):
        yield message
        return
    turn: Json = {"role": message["role"], "content": [], "tool_calls": []}
    for block in message["content"]:
        match block["type"]:
            case "tool_result":
                result = block.get("content")
                result = [*map(_part, result)] if isinstance(result, list) else result
                yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}
            case "tool_use":
                function = {"name": block["name"], "arguments": json.dumps(block["input"])}
                turn["tool_calls"].append({"id": block["id"], "function": function})
            case "thinking":
                turn["reasoning"] = block["thinking"]
            case _:
                turn["content"].append(_part(block))
    if turn["content"] or turn["tool_calls"]:
        yield turn


def _part(block: Json) -> Json:
    if block["type"] in ("tool_reference", "tool_addition", "tool_removal"):
        return {"type": "text", "text": ""}
    if block["type"] != "image":
        return block
    source = block["source"]
    url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
    return {"type": "image_url", "image_url": {"url": url}}


def _message(exchange: Exchange, said: Answer) -> Json:
    was_forced = exchange.choice != "auto" and exchange.calls and said.finish == "stop"
    reason = "tool_use" if was_forced else _STOP_REASONS.get(said.finish or "")
    stop = exchange.stopped_at if reason == "end_turn" else None
    usage = {
        "input_tokens": said.usage.get("prompt_tokens", 0) - (said.cached_tokens or 0),
        "output_tokens": said.usage.get("completion_tokens", 0),
    }
    if said.cached_tokens is not None:
        usage["cache_read_input_tokens"] = said.cached_tokens
    return {
        "id": f"msg_{exchange.number:x}",
        "type": "message",
        "role": "assistant",
        "model": exchange.body.get("model"),
        "content": [_block(part, part.text) for part in said.parts],
        "stop_reason": "stop_sequence" if stop else reason,
        "stop_sequence": stop,
        "usage": usage,
    }


def _block(part: Part, text: str) -> Json:
    if part.kind == "text":
        return {"type": "text", "text": text}
    if part.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": _signature(text)}
    try:
        arguments = json.loads(text)
    except ValueError:
        arguments = {}
    return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": arguments}


def _signature(thought: str) -> str:
    return f"signed-{len(thought)}" if thought else ""


def _events(message: Json, said: Answer) -> Iterator[Json]:
    if said.error:
        yield error(said.error)
        return
    usage = message["usage"]
    empty = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | empty}
    for index, part in enumerate(said.parts):
        yield {"type": "content_block_start", "index": index, "content_block": _block(part, "")}
        kind, key = _DELTAS[part.kind]
        deltas = [{"type": kind, key: piece} for piece in part.pieces]
        if part.kind == "reasoning":
            deltas.append({"type": "signature_delta", "signature": _signature(part.text)})
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    if said.finish:
        end = {key: message[key] for key in ("stop_reason", "stop_sequence")}
        told = {"output_tokens": usage["output_tokens"]}
        yield {"type": "message_delta", "delta": end, "usage": told}
        yield {"type": "message_stop"}
