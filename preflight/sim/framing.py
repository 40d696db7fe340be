"""An answer in vLLM's shapes."""

from collections.abc import Iterator

from .exchange import Call, Exchange, Json
from .tokenizer import split


def frame(exchange: Exchange, fingerprint: str) -> None:
    head = {
        "id": f"chatcmpl-{exchange.number:x}",
        "created": 1,
        "model": exchange.body.get("model"),
        "system_fingerprint": fingerprint,
    }
    usage = {
        "prompt_tokens": exchange.prompt_tokens,
        "completion_tokens": exchange.output_tokens,
        "total_tokens": exchange.prompt_tokens + exchange.output_tokens,
        "prompt_tokens_details": {"cached_tokens": exchange.cached_tokens},
    }
    if not exchange.streamed:
        message = {
            "role": "assistant",
            "content": exchange.content or None,
            "reasoning": exchange.reasoning or None,
            "tool_calls": [_entry(call, call.written) for call in exchange.calls] or None,
        }
        choice = {"index": 0, "message": message, "finish_reason": exchange.finish}
        exchange.whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
        return

    head["object"] = "chat.completion.chunk"
    steps = [(delta, None) for delta in _deltas(exchange)]
    exchange.events = [
        head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        for delta, finish in [*steps, ({}, exchange.finish)]
    ]
    if (exchange.body.get("stream_options") or {}).get("include_usage"):
        exchange.events.append(head | {"choices": [], "usage": usage})
    exchange.events.append("data: [DONE]\n\n")


def _deltas(exchange: Exchange) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    yield from ({"reasoning": token} for token in split(exchange.reasoning))
    yield from ({"content": token} for token in split(exchange.content))
    for index, call in enumerate(exchange.calls):
        yield {"tool_calls": [{"index": index, **_entry(call, "")}]}
        for token in split(call.written):
            yield {"tool_calls": [{"index": index, "function": {"arguments": token}}]}


def _entry(call: Call, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
