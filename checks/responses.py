from typing import Any

from preflight import Serve, check

from ._openai import official_client
from ._tasks import FIND_ORDER, find_order, parsed, recall

_NO_SUCH_ROUTE = (404, 405, 501)


@check("responses")
async def responses(serve: Serve) -> None:
    """The official openai client accepts the serve's Responses API, where it has one."""
    order = serve.plant.number()
    async with official_client(serve, "response") as (client, replies):
        answer = await client.responses.create(model=serve.model, input=recall(order))
        serve.expect(order in answer.output_text, "wrong-answer", expected=order, seen=replies[-1])
    if replies[-1].status in _NO_SUCH_ROUTE:
        serve.skip("the serve has no /v1/responses")
    await serve.together([_stream(serve), _tool(serve)])
    serve.summarise("a response, a stream and a tool call were all accepted")


async def _stream(serve: Serve) -> None:
    order = serve.plant.number()
    async with official_client(serve, "streamed response") as (client, replies):
        stream = await client.responses.create(model=serve.model, input=recall(order), stream=True)
        events = [event async for event in stream]
        said = "".join(each.delta for each in events if each.type == "response.output_text.delta")
        serve.expect(order in said, "wrong-answer", expected=order, seen=replies[-1])
        ended = any(each.type in ("response.completed", "response.incomplete") for each in events)
        serve.expect(ended, "stream-cut", expected="a response.completed event", seen=replies[-1])


async def _tool(serve: Serve) -> None:
    order = serve.plant.number()
    tools: Any = [{"type": "function", **FIND_ORDER["function"]}]
    async with official_client(serve, "response with a tool") as (client, replies):
        answer = await client.responses.create(
            model=serve.model, input=find_order(order), tools=tools
        )
        calls = [
            (item.name, parsed(item.arguments))
            for item in answer.output
            if item.type == "function_call"
        ]
        code = "tool-call-wrong" if calls else "tool-not-called"
        right = calls == [("find_order", {"order_id": order})]
        serve.expect(right, code, expected=f"find_order of {order}", seen=replies[-1])
