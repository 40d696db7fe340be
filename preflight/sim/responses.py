"""The Responses API, as a translation to and from a chat request."""

from collections.abc import Iterator

from .exchange import Exchange, Json, RefusalError
from .tokenizer import split


def as_chat(body: Json) -> Json:
    try:
        return _as_chat(body)
    except (AttributeError, KeyError, TypeError) as error:
        raise RefusalError(400, f"The request is not valid: {error!r}") from None


def _as_chat(body: Json) -> Json:
    given, choice = body["input"], body.get("tool_choice")
    turns = [{"role": "user", "content": given}] if isinstance(given, str) else map(_turn, given)
    if instructions := body.get("instructions"):
        turns = [{"role": "system", "content": instructions}, *turns]
    wanted = (body.get("text") or {}).get("format") or {}
    return body | {
        "messages": list(turns),
        "tools": [{"function": tool} for tool in body.get("tools") or ()],
        "tool_choice": {"function": choice} if isinstance(choice, dict) else choice,
        "response_format": {"type": wanted.get("type"), "json_schema": wanted},
        "max_tokens": body.get("max_output_tokens"),
        "stream": False,
    }


def _turn(item: Json) -> Json:
    match item.get("type"):
        case "function_call":
            function = {"name": item["name"], "arguments": item["arguments"]}
            return {
                "role": "assistant",
                "tool_calls": [{"id": item["call_id"], "function": function}],
            }
        case "function_call_output":
            return {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
    return item


def frame_response(exchange: Exchange, streamed: bool) -> None:
    exchange.whole, exchange.streamed = _response(exchange), streamed
    exchange.events = list(_events(exchange)) if streamed else []


def _events(exchange: Exchange) -> Iterator[Json]:
    response = exchange.whole
    yield {"type": "response.created", "response": response | {"output": [], "usage": None}}
    for kind, text in (("reasoning", exchange.reasoning), ("output", exchange.content)):
        yield from ({"type": f"response.{kind}_text.delta", "delta": t} for t in split(text))
    for call in (item for item in response["output"] if item["type"] == "function_call"):
        yield {"type": "response.output_item.added", "item": call | {"arguments": ""}}
        for token in split(call["arguments"]):
            kind = "response.function_call_arguments.delta"
            yield {"type": kind, "item_id": call["id"], "delta": token}
        yield {"type": "response.output_item.done", "item": call}
    yield {"type": f"response.{response['status']}", "response": response}


def _response(exchange: Exchange) -> Json:
    output: list[Json] = []
    if exchange.reasoning:
        thought = {"type": "reasoning_text", "text": exchange.reasoning}
        output.append({"type": "reasoning", "id": "rs_0", "summary": [], "content": [thought]})
    if exchange.content or not exchange.calls:
        text = {"type": "output_text", "text": exchange.content, "annotations": []}
        output.append({"type": "message", "id": "msg_0", "role": "assistant", "content": [text]})
    for index, call in enumerate(exchange.calls):
        written = {"call_id": call.id, "name": call.name, "arguments": call.written}
        output.append({"type": "function_call", "id": f"fc_{index}", **written})
    return {
        "id": f"resp_{exchange.number:x}",
        "object": "response",
        "created_at": 1,
        "model": exchange.body["model"],
        "status": "incomplete" if exchange.finish == "length" else "completed",
        "output": output,
        "usage": {
            "input_tokens": exchange.prompt_tokens,
            "input_tokens_details": {"cached_tokens": exchange.cached_tokens},
            "output_tokens": exchange.output_tokens,
            "total_tokens": exchange.prompt_tokens + exchange.output_tokens,
        },
    }
