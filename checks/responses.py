from typing import Any

from preflight import Serve, check

from ._clients import openai_client
from ._errors import expect_clean_refusal
from ._support import note_support, warn_if_unclean
from ._tasks import ASK_ORDER, FIND_ORDER, find_order, parsed, recall

_NO_SUCH_ROUTE = (404, 405, 501)


@check("responses", apis=["chat", "responses"])
async def responses(serve: Serve) -> None:
    """The official openai client accepts the serve's Responses API, where it has one."""
    order = serve.plant.number()
    async with openai_client(serve, "response") as (client, replies):
        answer = await client.responses.create(model=serve.model, input=recall(order))
        serve.expect(order in answer.output_text, "wrong-answer", expected=order, seen=replies[-1])
    if replies[-1].status in _NO_SUCH_ROUTE:
        serve.skip("the serve has no /v1/responses")
    await serve.together([_stream(serve), _tool(serve)])
    if serve.api == "responses":
        await _previous_response(serve)
        await expect_clean_refusal(serve, {"input": 7}, "a request whose input is a number")
    serve.summarise("a response, a stream and a tool call were all accepted")


async def _previous_response(serve: Serve) -> None:
    """A serve that keeps no responses may refuse the id. It must not answer as if it knew it."""
    order, refusals = serve.plant.number(), ["http-error"]
    told = f"The order number is {order}. Reply with ONLY the word noted."
    first = await serve.send({"input": told, "store": True}, tolerate=refusals)
    follow_up = {"input": ASK_ORDER, "previous_response_id": first.json.get("id")}
    # The reply rightly holds a number that its own request does not.
    second = await serve.send(follow_up, tolerate=[*refusals, "cross-request-leak"])
    telling = second if first.ok else first
    if telling.status == 404:  # The serve did not keep the first response.
        serve.supports["previous_response_id"] = "refused"
    else:
        note_support(serve, "previous_response_id", telling)
        warn_if_unclean(serve, "previous_response_id", telling)
    if first.ok and second.ok and order not in second.text:
        alone = await serve.send({"input": ASK_ORDER, "max_output_tokens": 16})
        if alone.prompt_tokens and alone.prompt_tokens >= (second.prompt_tokens or 0):
            serve.supports["previous_response_id"] = "ignored"
            message = f"a prompt has {alone.prompt_tokens} tokens with it and without: {second}"
            serve.report("previous-response-ignored", message, second, alone)


async def _stream(serve: Serve) -> None:
    order = serve.plant.number()
    async with openai_client(serve, "streamed response") as (client, replies):
        stream = await client.responses.create(model=serve.model, input=recall(order), stream=True)
        events = [event async for event in stream]
        said = "".join(
            event.delta for event in events if event.type == "response.output_text.delta"
        )
        serve.expect(order in said, "wrong-answer", expected=order, seen=replies[-1])
        ended = any(event.type in ("response.completed", "response.incomplete") for event in events)
        serve.expect(ended, "stream-cut", expected="a response.completed event", seen=replies[-1])


async def _tool(serve: Serve) -> None:
    order = serve.plant.number()
    tools: Any = [{"type": "function", **FIND_ORDER["function"]}]
    async with openai_client(serve, "response with a tool") as (client, replies):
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
