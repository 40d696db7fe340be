"""Stop strings and token caps, applied to what the model would have written."""

import json

from .exchange import Exchange
from .tokenizer import split


def decode(exchange: Exchange) -> None:
    for stop in exchange.stops:
        if stop in exchange.content:
            exchange.content, exchange.stopped_at, _ = exchange.content.partition(stop)

    room = exchange.context - exchange.prompt_tokens
    budget = min(exchange.cap or room, room)

    if exchange.runs_to_cap and not exchange.calls:
        exchange.content += " and" * budget

    def spend(text: str) -> str:
        tokens = split(text)
        kept = tokens[: max(0, budget - exchange.output_tokens)]
        exchange.output_tokens += len(kept)
        if len(kept) < len(tokens):
            exchange.finish = "length"
        return "".join(kept)

    exchange.reasoning = spend(exchange.reasoning)
    exchange.content = spend(exchange.content)
    for call in exchange.calls:
        call.written = spend(json.dumps(call.arguments, ensure_ascii=False))
    exchange.calls = [call for call in exchange.calls if call.written]
    exchange.output_tokens = max(exchange.output_tokens, 1)
