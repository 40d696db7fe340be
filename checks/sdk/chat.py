"""Checks of the openai client over Chat Completions."""

from typing import Any, Literal

from pydantic import BaseModel

from preflight import Serve

from .._clients import openai_client
from .._tasks import FIND_ORDER, expect_call, find_order, parsed, recall, recall_as_json


class Order(BaseModel):
    order_number: str
    state: Literal["open"]


async def try_client(serve: Serve) -> None:
    await serve.together(
        [_chat(serve), _stream(serve), _tool(serve, False), _tool(serve, True), _parse(serve)]
    )
    serve.summarise("chat, stream, tool and parsed replies were all accepted")


def _user(text: str) -> Any:
    return [{"role": "user", "content": text}]


async def _chat(serve: Serve) -> None:
    order = serve.plant.number()
    async with openai_client(serve, "chat") as (client, replies):
        answer = await client.chat.completions.create(
            model=serve.model, messages=_user(recall(order))
        )
        said = answer.choices[0].message.content or ""
        serve.expect(order in said, "wrong-answer", expected=order, seen=replies[-1])


async def _stream(serve: Serve) -> None:
    order = serve.plant.number()
    async with openai_client(serve, "stream") as (client, replies):
        async with client.chat.completions.stream(
            model=serve.model, messages=_user(recall(order))
        ) as events:
            message = (await events.get_final_completion()).choices[0].message
        said = message.content or ""
        serve.expect(order in said, "wrong-answer", expected=order, seen=replies[-1])
        # Clients put it into the next request as it is.
        if message.role != "assistant":
            told = f"the streamed message has the role {message.role!r}, and can't be sent back"
            serve.report("sdk-rejected", told, replies[-1])


async def _tool(serve: Serve, stream: bool) -> None:
    order = serve.plant.number()
    request: Any = {
        "model": serve.model,
        "messages": _user(find_order(order)),
        "tools": [FIND_ORDER],
    }
    async with openai_client(serve, "tool call") as (client, replies):
        if stream:
            async with client.chat.completions.stream(**request) as events:
                answer: Any = await events.get_final_completion()
        else:
            answer = await client.chat.completions.create(**request)
        if expect_call(serve, replies[-1], "find_order", {"order_id": order}):
            ours = [(call.name, call.arguments) for call in replies[-1].calls]
            theirs = [
                (call.function.name, parsed(call.function.arguments))
                for call in answer.choices[0].message.tool_calls or ()
            ]
            serve.expect(
                theirs == ours, "sdk-rejected", expected=f"the client to read {ours}", seen=theirs
            )


async def _parse(serve: Serve) -> None:
    order = serve.plant.number()
    async with openai_client(serve, "parse") as (client, replies):
        answer = await client.chat.completions.parse(
            model=serve.model,
            messages=_user(recall_as_json(order)),
            response_format=Order,
        )
        found = answer.choices[0].message.parsed
        holds = found and order in found.order_number
        serve.expect(holds, "wrong-answer", expected=order, seen=replies[-1])
