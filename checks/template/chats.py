"""The chats whose prompts are compared. Their values come from the run's seed."""

import json
from dataclasses import dataclass, field
from typing import Any

from preflight import ModelFiles, Serve

Json = dict[str, Any]
PLAIN, NON_ASCII = "one user message", "non-ASCII text"


@dataclass(frozen=True)
class Chat:
    name: str
    messages: list[Json]
    # A template that leaves out one of these has no layout for such a chat.
    values: list[str]
    tools: list[Json] = field(default_factory=list)


def write_chats(serve: Serve, files: ModelFiles) -> list[Chat]:
    order, depot, other, first, second = (serve.plant.number() for _ in range(5))
    [things] = serve.plant.words(1)
    system = _turn("system", f"You work at depot {depot}. Answer briefly.")
    ask = _turn("user", f"Where is order {order} of {things}?")
    answer, again = _turn("assistant", f"It is on shelf {first}."), _turn("user", "And since when?")
    # These two begin and end alike, so only the tokenizer can make their counts differ unevenly.
    plain = f"Note {order} is about {things}. Say OK."
    foreign = (
        f"Note {order} is Grüße, niño, привет, 你好世界, こんにちは, 안녕, مرحبا, नमस्ते, 🙂, ﬁ² and "
        "I'LL pay $1234567.89 for getHTTPStatus(x_1)!? Say OK."
    )
    spaced = f"  Note {order}:\n\n\n\tif x:\r\n        y  =  1 \n\nSay OK. \n"
    tools = _tools(other)
    one = _round({order: first}, other)
    two = _round({order: first, depot: second}, other)
    call, result = one
    announced = call | {"content": "Let me look."}
    chats = [
        Chat(PLAIN, [_turn("user", plain)], [order]),
        Chat("a system message", [system, ask], [depot, order]),
        Chat("several turns", [ask, answer, again], [order, first]),
        Chat(NON_ASCII, [_turn("user", foreign)], [order]),
        Chat("white space", [_turn("user", spaced)], [order]),
        Chat("tools", [ask], [order, other], tools),
        Chat("a tool result", [system, ask, *one], [depot, first], tools),
        Chat("a turn after a tool loop", [ask, *one, answer, again], ["find_order"], tools),
        Chat("parallel calls", [ask, *two], [depot, first, second], tools),
        Chat("text beside a call", [ask, announced, result], ["Let me look.", first], tools),
    ]
    if any("reasoning_content" in source for source in files.templates.values()):
        # Engines read it under one of these two names.
        thought = dict.fromkeys(("reasoning", "reasoning_content"), "The depot keeps a list.")
        messages = [ask, answer | thought, again, call | thought, result]
        chats.append(Chat("earlier reasoning", messages, [order, first], tools))
    return chats


def _turn(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def _round(shelves: dict[str, str], serial: str) -> list[Json]:
    """Return an assistant turn with a call for each order, and the results."""
    calls, results = [], []
    for index, (order, shelf) in enumerate(shelves.items()):
        call_id = f"id{index}{serial}"  # Mistral's templates take only nine letters and digits.
        function = {"name": "find_order", "arguments": json.dumps({"days": 7, "order": order})}
        calls.append({"id": call_id, "type": "function", "function": function})
        results.append(_turn("tool", f"shelf {shelf}") | {"tool_call_id": call_id})
    return [_turn("assistant", "") | {"tool_calls": calls}, *results]


def _tools(number: str) -> list[Json]:
    """Declare tools with properties in alphabetical order, since some engines sort them."""
    days = {"type": "integer", "description": "How far back to look."}
    order = {"type": "string", "description": "The order number."}
    city = {"type": "string", "description": "A city, such as Zürich."}
    functions = [
        ("find_order", "Find an order.", {"days": days, "order": order}, "order"),
        ("list_depots", f"List the depots of region {number}.", {"city": city}, "city"),
    ]
    tools = []
    for name, description, properties, required in functions:
        parameters = {"type": "object", "properties": properties, "required": [required]}
        function = {"name": name, "description": description, "parameters": parameters}
        tools.append({"type": "function", "function": function})
    return tools
