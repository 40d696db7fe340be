"""The Responses API, as a translation to and from a chat request."""

from .exchange import Exchange, Json
from .tokenizer import split


def as_chat(body: Json) -> Json:
    given = body.get("input")
    turns = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if instructions := body.get("instructions"):
        turns = [{"role": "system", "content": instructions}, *(turns or ())]
    return {
        "model": body.get("model"),
        "messages": turns,
        "tools": [{"function": tool} for tool in body.get("tools") or ()],
        "max_tokens": body.get("max_output_tokens"),
        "chat_template_kwargs": body.get("chat_template_kwargs"),
    }


def frame_response(exchange: Exchange, streamed: bool) -> None:
    exchange.whole, exchange.streamed = _response(exchange), streamed
    deltas = [{"type": "response.output_text.delta", "delta": t} for t in split(exchange.content)]
    end = {"type": f"response.{exchange.whole['status']}", "response": exchange.whole}
    exchange.events = [*deltas, end] if streamed else []


def _response(exchange: Exchange) -> Json:
    text = {"type": "output_text", "text": exchange.content, "annotations": []}
    message = {"type": "message", "id": "msg_0", "role": "assistant", "content": [text]}
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.written}
        for call in exchange.calls
    ]
    return {
        "id": f"resp_{exchange.number:x}",
        "object": "response",
        "created_at": 1,
        "model": exchange.body["model"],
        "status": "incomplete" if exchange.finish == "length" else "completed",
        "output": calls or [message],
        "usage": {
            "input_tokens": exchange.prompt_tokens,
            "output_tokens": exchange.output_tokens,
            "total_tokens": exchange.prompt_tokens + exchange.output_tokens,
        },
    }
