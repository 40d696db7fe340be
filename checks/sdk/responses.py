"""Checks of the openai client over Responses. Its stream helper is stricter than its iterator."""

from typing import Any

from preflight import Serve

from .._clients import openai_client
from .._tasks import FIND_ORDER, expect_call, find_order, parsed, recall

_TOOL = {"type": "function", **FIND_ORDER["function"]}


async def try_client(serve: Serve) -> None:
    await serve.together(
        part(serve, stream) for part in (_answer, _tool_loop) for stream in (False, True)
    )
    serve.summarise("the openai client accepted answers and a tool loop, streamed and not")


async def _ask(serve: Serve, client: Any, stream: bool, **request: Any) -> Any:
    if not stream:
        return await client.responses.create(model=serve.model, **request)
    async with client.responses.stream(model=serve.model, **request) as events:
        return await events.get_final_response()


async def _answer(serve: Serve, stream: bool) -> None:
    order = serve.plant.number()
    async with openai_client(serve, "stream" if stream else "response") as (client, replies):
        said = (await _ask(serve, client, stream, input=recall(order))).output_text
        if serve.score(replies[-1], "wrong-answer", contains=order):
            serve.expect(order in said, "sdk-rejected", expected=f"it to read {order}", seen=said)


async def _tool_loop(serve: Serve, stream: bool) -> None:
    """Send the client's own items back unchanged, reasoning included."""
    order, tracking = serve.plant.number(), serve.plant.number()
    ask = f"{find_order(order)} Then answer: What is the tracking number?"
    items: list[Any] = [{"role": "user", "content": ask}]
    async with openai_client(serve, "tool loop") as (client, replies):
        answer = await _ask(serve, client, stream, input=items, tools=[_TOOL])
        if not expect_call(serve, replies[-1], "find_order", {"order_id": order}):
            return
        calls = [item for item in answer.output if item.type == "function_call"]
        ours = [(call.name, call.arguments) for call in replies[-1].calls]
        theirs = [(call.name, parsed(call.arguments)) for call in calls]
        if serve.expect(theirs == ours, "sdk-rejected", expected=f"it to read {ours}", seen=theirs):
            told = f"The tracking number is {tracking}."
            result = {"type": "function_call_output", "call_id": calls[0].call_id, "output": told}
            await _ask(serve, client, stream, input=[*items, *answer.output, result], tools=[_TOOL])
            serve.accept(replies[-1], "an answer to the tool's result")
