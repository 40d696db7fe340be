"""Format an answer as vLLM does."""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain, repeat

from .exchange import Call, Exchange, Json
from .sampling import Logprobs, known_token
from .tokenizer import id_of, split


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
        choice: Json = {
            "index": exchange.index,
            "message": message,
            "finish_reason": exchange.finish,
        }
        if entries := logprobs_of(exchange):
            choice |= _logprob_fields(exchange, entries)
        exchange.whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
        return

    head["object"] = "chat.completion.chunk"
    steps = [(delta, None) for delta in _deltas(exchange)]
    exchange.events = [
        head | {"choices": [{"index": exchange.index, "delta": delta, "finish_reason": finish}]}
        for delta, finish in [*steps, ({}, exchange.finish)]
    ]
    told = ("reasoning", "content") if exchange.thought_from else ("content",)
    spoken = (
        c
        for e in exchange.events
        if isinstance(e, dict)
        for c in e["choices"]
        if any(map(c["delta"].get, told))
    )
    for choice, entry in zip(spoken, logprobs_of(exchange), strict=False):
        choice |= _logprob_fields(exchange, [entry])
    if (exchange.body.get("stream_options") or {}).get("include_usage"):
        exchange.events.append(head | {"choices": [], "usage": usage})
    exchange.events.append("data: [DONE]\n\n")


def add_choice(first: Exchange, other: Exchange) -> None:
    """Put another of the request's `n` answers into the first one's reply."""
    first.output_tokens += other.output_tokens
    if first.streamed:
        chunks = [
            event for event in other.events if isinstance(event, dict) and event.get("choices")
        ]
        first.events[1:1] = chunks
    else:
        first.whole["choices"] += other.whole["choices"]
    for body in first.events or [first.whole]:
        if isinstance(body, dict) and (usage := body.get("usage")):
            usage["completion_tokens"] += other.output_tokens
            usage["total_tokens"] += other.output_tokens


def _logprob_fields(exchange: Exchange, entries: list[Json]) -> Json:
    fields: Json = {"logprobs": {"content": entries}}
    if exchange.body.get("return_token_ids"):
        fields["token_ids"] = [id_of(entry["token"]) for entry in entries]
    return fields


def logprobs_of(exchange: Exchange) -> list[Json]:
    """Return those of a long thought and then those of the content, in one list as vLLM does."""
    if not exchange.sampling.logprobs:
        return []
    thought = exchange.reasoning if exchange.thought_from else ""
    return [
        *_entries(exchange, thought, exchange.thought_from),
        *_entries(exchange, exchange.content, exchange.drawn_from),
    ]


def _entries(exchange: Exchange, text: str, drawn_from: Sequence[Logprobs | None]) -> list[Json]:
    entries = []
    for token, drawn in zip(split(text), chain(drawn_from, repeat(None)), strict=False):
        told = drawn if drawn and token in drawn else known_token(token)
        top = nlargest(exchange.sampling.top_logprobs, told, key=told.__getitem__)
        entries.append(
            _token(token, told) | {"top_logprobs": [_token(candidate, told) for candidate in top]}
        )
    return entries


def _token(token: str, logprobs: Logprobs) -> Json:
    return {"token": token, "logprob": logprobs[token], "bytes": list(token.encode())}


def _deltas(exchange: Exchange) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    yield from ({"reasoning": token} for token in split(exchange.reasoning))
    # Words about a call follow it. Blank lines come first.
    follows = bool(exchange.calls and exchange.content.strip())
    spoken = [{"content": token} for token in split(exchange.content)]
    yield from () if follows else spoken
    for index, call in enumerate(exchange.calls):
        yield {"tool_calls": [{"index": index, **_entry(call, "")}]}
        for token in split(call.written):
            yield {"tool_calls": [{"index": index, "function": {"arguments": token}}]}
    yield from spoken if follows else ()


def _entry(call: Call, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
