"""The requests that show whether a route carries what clients send."""

import json
import secrets
from collections.abc import Awaitable, Callable, Container
from typing import NamedTuple

from preflight_corpora import tool

from ..gate.serve import Serve
from ..prompts.plant import Plant
from ..wire import untrusted
from ..wire.protocols import PROTOCOLS
from ..wire.protocols.base import CONVERSATION
from ..wire.reply import Reply
from ..wire.request import ToolCall, Turn

# A small model that is asked more curtly may say that it has no access to orders.
_ASK = "Question: What is the {} number? Reply with ONLY the number."
_CITY = "Москва 東京"


class Answer(NamedTuple):
    reply: Reply
    expected: str
    is_right: bool


# It is asked of a serve, with the finding codes to tolerate.
Question = Callable[[Serve, Container[str]], Awaitable[Answer]]


def basic_questions(serve: Serve) -> list[Question]:
    """Return the two questions that every serve of this API must answer."""
    if not PROTOCOLS[serve.api].generates:
        return [_nearest_text, _nearest_text]
    if serve.api == "completions":
        return [_continuation(stream=False), _continuation(stream=True)]
    return [_recall, _streamed_call]


def further_questions(serve: Serve) -> list[Question]:
    """Return the questions that a route must answer only if its serve does."""
    if PROTOCOLS[serve.api].family != CONVERSATION:
        return []
    return [_tool_result, _schema] if serve.takes("response_format") else [_tool_result]


def _fresh() -> Plant:
    """Return new planted values. A router's cache may hold the answers for the run's seed."""
    return Plant(secrets.token_hex(8))


async def _recall(serve: Serve, tolerate: Container[str]) -> Answer:
    order = _fresh().number()
    prompt = f"The order number is {order}.\n\n{_ASK.format('order')}"
    reply = await serve.chat(prompt, tolerate=tolerate)
    return Answer(reply, order, order in reply.text)


async def _streamed_call(serve: Serve, tolerate: Container[str]) -> Answer:
    order = _fresh().number()
    prompt = f"Find the order with order_id {order}. Use the tool."
    reply = await serve.chat(prompt, tools=[tool("find_order")], stream=True, tolerate=tolerate)
    calls = [(call.name, call.arguments) for call in reply.calls]
    return Answer(reply, f"find_order of {order}", calls == [("find_order", {"order_id": order})])


async def _tool_result(serve: Serve, tolerate: Container[str]) -> Answer:
    order, tracking = _fresh().number(), _fresh().number()
    call = ToolCall("call00001", "function", "find_order", json.dumps({"order_id": order}))
    ask = f"Find the order with order_id {order}. Then answer: What is the tracking number?"
    messages = [
        Turn("user", ask).message,
        Turn("assistant", "", [call]).message | {"content": None},
        {"role": "tool", "tool_call_id": call.id, "content": f"The tracking number is {tracking}."},
    ]
    reply = await serve.chat(messages, tools=[tool("find_order")], tolerate=tolerate)
    return Answer(reply, f"{tracking}, from a tool result", tracking in reply.text)


async def _schema(serve: Serve, tolerate: Container[str]) -> Answer:
    """Put the answer in the schema alone, which reveals a dropped schema and mangled Unicode."""
    city = f"{_CITY} {_fresh().integer(100, 999)}"
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": [city]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    prompt = f"This is note {secrets.token_hex(5)}. Name a city. Answer in JSON."
    reply = await serve.chat(prompt, response_format=wanted, tolerate=tolerate)
    is_right = untrusted.parse(reply.text) == {"city": city}
    return Answer(reply, f"{city!r}, as the response schema demands", is_right)


def _continuation(*, stream: bool) -> Question:
    async def ask(serve: Serve, tolerate: Container[str]) -> Answer:
        order = _fresh().number()
        prompt = f"The order number is {order}.\n" * 2 + "The order number is"
        reply = await serve.chat(prompt, stream=stream, max_tokens=12, tolerate=tolerate)
        return Answer(reply, order, order in reply.text)

    return ask


async def _nearest_text(serve: Serve, tolerate: Container[str]) -> Answer:
    """Rank two texts in one request, since the serve's counters are compared with one reply."""
    stranger, topic = _fresh().topics(2)
    texts = [stranger.passage, topic.passage]
    if serve.api == "rerank":
        reply = await serve.rerank(topic.question, texts, tolerate=tolerate)
        scores = [score for _, score in sorted(reply.ranking)]
    else:
        reply = await serve.embed([*texts, topic.paraphrase], tolerate=tolerate)
        scores = [-vector.distance(reply.vectors[-1]) for vector in reply.vectors[:-1]]
    return Answer(reply, "the second text to be the nearer", reply.ok and scores[1] > scores[0])
