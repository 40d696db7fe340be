"""Checks of the anthropic client."""

from typing import Any

from preflight import Serve

from .._clients import anthropic_client, require_anthropic
from .._tasks import FIND_ORDER, expect_call, find_order, recall

_FUNCTION = FIND_ORDER["function"]
_TOOL = {
    "name": _FUNCTION["name"],
    "description": _FUNCTION["description"],
    "input_schema": _FUNCTION["parameters"],
}
# The client refuses an unstreamed request for many more tokens.
_MOST_TOKENS = 16_000


async def try_client(serve: Serve) -> None:
    await require_anthropic(serve)
    await serve.together(
        part(serve, stream) for part in (_answer, _tool_loop) for stream in (False, True)
    )
    serve.summarise("the anthropic client accepted answers and a tool loop, streamed and not")


async def _ask(serve: Serve, client: Any, stream: bool, **request: Any) -> Any:
    request |= {"model": serve.model, "max_tokens": min(serve.answer_room, _MOST_TOKENS)}
    if not stream:
        return await client.messages.create(**request)
    async with client.messages.stream(**request) as events:
        return await events.get_final_message()


def _text(message: Any) -> str:
    return "".join(block.text for block in message.content if block.type == "text")


async def _answer(serve: Serve, stream: bool) -> None:
    order = serve.plant.number()
    async with anthropic_client(serve, "stream" if stream else "message") as (client, replies):
        asked = [{"role": "user", "content": recall(order)}]
        answer = await _ask(serve, client, stream, messages=asked)
        if serve.score(replies[-1], "wrong-answer", contains=order):
            said = _text(answer)
            serve.expect(order in said, "sdk-rejected", expected=f"it to read {order}", seen=said)


async def _tool_loop(serve: Serve, stream: bool) -> None:
    """Send the client's own blocks back unchanged, thinking included."""
    order, tracking = serve.plant.number(), serve.plant.number()
    ask = f"{find_order(order)} Then answer: What is the tracking number?"
    turns: list[Any] = [{"role": "user", "content": ask}]
    async with anthropic_client(serve, "tool loop") as (client, replies):
        answer = await _ask(serve, client, stream, messages=turns, tools=[_TOOL])
        if not expect_call(serve, replies[-1], "find_order", {"order_id": order}):
            return
        calls = [block for block in answer.content if block.type == "tool_use"]
        ours = [(call.name, call.arguments) for call in replies[-1].calls]
        theirs = [(call.name, call.input) for call in calls]
        if serve.expect(theirs == ours, "sdk-rejected", expected=f"it to read {ours}", seen=theirs):
            told = f"The tracking number is {tracking}."
            result = {"type": "tool_result", "tool_use_id": calls[0].id, "content": told}
            turns.append({"role": "assistant", "content": answer.content})
            turns.append({"role": "user", "content": [result]})
            await _ask(serve, client, stream, messages=turns, tools=[_TOOL])
            serve.accept(replies[-1], "an answer to the tool's result")
