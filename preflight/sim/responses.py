"""The Responses API, as a translation to and from a chat request."""

from collections import deque
from collections.abc import Iterator

from .adapter import Answer, Part, read_answer, refusing_bad_shapes
from .engine import SimEngine
from .exchange import Exchange, Json, RefusalError

_STORED = 64
_SMALLEST_CAP = 16
# For each kind of part: its events' prefix, and the key that holds the whole of it.
_EVENTS = {
    "reasoning": ("response.reasoning_text", "text"),
    "text": ("response.output_text", "text"),
    "call": ("response.function_call_arguments", "arguments"),
}


class Responder:
    def __init__(self, engine: SimEngine) -> None:
        self._engine = engine
        # The id of each response that was asked to be stored, and its items from the start.
        self._stored: deque[tuple[str, list[Json]]] = deque(maxlen=_STORED)

    def answer(self, body: Json, api_key: str) -> Exchange:
        with refusing_bad_shapes():
            said = body["input"]
            new = [{"role": "user", "content": said}] if isinstance(said, str) else said
            items = [*self._before(body.get("previous_response_id")), *new]
            chat = _as_chat(body, items)
            if (body.get("max_output_tokens") or _SMALLEST_CAP) < _SMALLEST_CAP:
                raise RefusalError(400, f"max_output_tokens must be at least {_SMALLEST_CAP}.")
        exchange = self._engine.read(chat, api_key, "responses")
        self._engine.answer(exchange)
        answer = read_answer(exchange)
        exchange.whole = response = _response(exchange, answer)
        events = enumerate(_events(response, answer) if exchange.streamed else ())
        exchange.events = [event | {"sequence_number": number} for number, event in events]
        if body.get("store"):
            self._stored.append((response["id"], items + response["output"]))
        return exchange

    def _before(self, previous: str | None) -> list[Json]:
        if previous and previous not in dict(self._stored):
            raise RefusalError(404, f"No response has the id {previous!r}.")
        return dict(self._stored)[previous] if previous else []


def _as_chat(body: Json, items: list[Json]) -> Json:
    system = (
        [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    )
    wanted, choice = (body.get("text") or {}).get("format") or {}, body.get("tool_choice")
    # A namespace lists functions. Other types of tool are for the API's maker to run.
    tools = [inner for tool in body.get("tools") or () for inner in tool.get("tools", [tool])]
    return body | {
        "messages": [*system, *_turns(items)],
        "tools": [{"function": tool} for tool in tools if tool["type"] == "function"],
        "tool_choice": {"function": choice} if isinstance(choice, dict) else choice,
        "response_format": {"type": wanted.get("type"), "json_schema": wanted},
        "max_tokens": body.get("max_output_tokens"),
        "stream_options": {"include_usage": True},
    }


def _turns(items: list[Json]) -> Iterator[Json]:
    for item in items:
        match item.get("type"):
            case "function_call":
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["call_id"], "function": function}
                yield {"role": "assistant", "tool_calls": [call]}
            case "function_call_output":
                yield {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
            case "reasoning":
                thought = "".join(part["text"] for part in item.get("content") or ())
                yield {"role": "assistant", "reasoning": thought}
            case _:
                yield item


def _response(exchange: Exchange, answer: Answer) -> Json:
    response_id = f"resp_{exchange.number:x}"
    prompt, output = (answer.usage.get(key, 0) for key in ("prompt_tokens", "completion_tokens"))
    items = [
        _item(part, _id(response_id, part, i), part.text) for i, part in enumerate(answer.parts)
    ]
    was_cut = answer.finish == "length"
    return {
        "id": response_id,
        "object": "response",
        "created_at": 1,
        "model": exchange.body.get("model"),
        "status": "incomplete" if was_cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if was_cut else None,
        "output": items,
        "usage": {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": answer.cached_tokens},
            "output_tokens": output,
            "total_tokens": answer.usage.get("total_tokens"),
        },
    }


def _id(response_id: str, part: Part, index: int) -> str:
    """Clients take two items with one id for the same item, even in different responses."""
    prefix = {"reasoning": "rs", "text": "msg", "call": "fc"}[part.kind]
    return f"{prefix}_{response_id.removeprefix('resp_'):0>12}{index:04x}"


def _item(part: Part, item_id: str, text: str) -> Json:
    """Build an output item. Without text, it has the form in which a stream announces it."""
    item: Json = {"id": item_id, "status": "completed" if text else "in_progress"}
    if part.kind == "call":
        written = {"call_id": part.call_id, "name": part.name, "arguments": text}
        return item | {"type": "function_call", **written}
    item["content"] = [_content(part, text)] if text else []
    if part.kind == "reasoning":
        return item | {"type": "reasoning", "summary": []}
    return item | {"type": "message", "role": "assistant"}


def _content(part: Part, text: str) -> Json:
    if part.kind == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}


def _events(response: Json, answer: Answer) -> Iterator[Json]:
    if answer.error:
        yield {"type": "error", "message": answer.error["error"]["message"]}
        return
    empty: Json = {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": response | empty}
    for index, part in enumerate(answer.parts):
        events = _events_of(part, _id(response["id"], part, index))
        yield from (event | {"output_index": index} for event in events)
    if answer.finish:
        yield {"type": f"response.{response['status']}", "response": response}


def _events_of(part: Part, item_id: str) -> Iterator[Json]:
    prefix, key = _EVENTS[part.kind]
    place = {"item_id": item_id, "content_index": 0}
    yield {"type": "response.output_item.added", "item": _item(part, item_id, "")}
    if part.kind == "text":
        yield {"type": "response.content_part.added", **place, "part": _content(part, "")}
    for piece in part.pieces:
        yield {"type": f"{prefix}.delta", **place, "delta": piece, "logprobs": []}
    yield {"type": f"{prefix}.done", **place, key: part.text, "logprobs": []}
    if part.kind == "text":
        yield {"type": "response.content_part.done", **place, "part": _content(part, part.text)}
    yield {"type": "response.output_item.done", "item": _item(part, item_id, part.text)}
