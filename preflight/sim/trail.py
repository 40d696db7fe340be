"""What the model needs for an agent's session: follow a trail of calls, and list what it saw."""

import json
import re
from contextlib import suppress
from itertools import takewhile

from .exchange import Call, Exchange
from .schemas import instance

_NEXT_CALL = re.compile(r"Next, call ([\w-]{1,64}) with (\{[^{}\n]{0,500}\})")
_TALLY = re.compile(r"The tally is (\d+)")
_CODE = re.compile(r"The code is (\d+)")


def follow_trail(exchange: Exchange) -> bool:
    """Act on what has come since the model last spoke. Return whether it asked for any of this."""
    unanswered = takewhile(lambda turn: turn.role != "assistant", reversed(exchange.turns))
    news = "\n".join(reversed([turn.text for turn in unanswered]))
    if "List every code" in news:
        seen = "\n".join(turn.text + turn.calls for turn in exchange.turns)
        exchange.content = _in_format(exchange, ", ".join(_CODE.findall(seen)) or "I saw none.")
        return True
    names = [tool["name"] for tool in exchange.tools if exchange.choice != "none"]
    calls = []
    for index, (name, arguments) in enumerate(_NEXT_CALL.findall(news.replace('\\"', '"'))):
        with suppress(ValueError):
            if name in names and not (index and exchange.body.get("parallel_tool_calls") is False):
                call_id = f"chatcmpl-tool-{exchange.number:x}-{index}"
                calls.append(Call(name, json.loads(arguments), call_id))
    if calls:
        exchange.calls, exchange.finish = calls, "tool_calls"
    elif tally := _TALLY.search(news):
        exchange.content = _in_format(exchange, tally[1])
    return bool(calls or exchange.content)


def _in_format(exchange: Exchange, text: str) -> str:
    return text if exchange.schema is None else json.dumps(instance(exchange.schema, text))
