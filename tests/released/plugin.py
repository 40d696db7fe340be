"""A plugin for the first release, which uses every member that its docs name."""

from pydantic import BaseModel

from preflight import Reply, Serve, Sized, ToolCall, check, measure_latency, prove_route

TOOL = {
    "type": "function",
    "function": {
        "name": "find_order",
        "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}},
    },
}


class Options(BaseModel):
    days: int = 30


@check("everything", exclusive=True, heavy=True)
async def everything(serve: Serve, options: Options) -> None:
    """Every documented member works."""
    assert (serve.tier.name, serve.tier.needle_ctx, options.days) == ("fast", 32768, 14)
    assert (serve.model, serve.identity.engine, serve.thinks) == ("sim", "vllm", False)

    code, words = serve.plant.number(), serve.plant.words(2)
    told = {"system": f"The code is {code}.", "extra_body": {"user": words[0]}, "top_k": 5}
    reply = await serve.chat("What is the code?", stream=True, **told)
    assert isinstance(reply, Reply)
    assert (reply.ok, reply.reasoning, reply.finish_reason) == (True, "", "stop")
    assert reply.usage["prompt_tokens"] > 0 < reply.ttft_ms
    assert (reply.request["top_k"], reply.request["user"]) == (5, words[0])
    serve.expect(code in reply.text, "code-lost", expected=code, seen=reply, fix="Look.")

    turns = [{"role": "user", "content": f"Find the order with order_id {code}.", "name": "a"}]
    for called in await serve.both_ways(turns, tools=[TOOL]):
        [call] = called.calls
        assert isinstance(call, ToolCall)
        assert (call.name, call.arguments) == ("find_order", {"order_id": code})
        assert called.request["messages"] == turns
        result = {"role": "tool", "tool_call_id": call.id, "content": "Found."}
        serve.accept(await serve.chat([*turns, called.message, result], tools=[TOOL]))

    needles = serve.plant.needles(2)
    prose, prompt = await serve.together([serve.filler(100), serve.fit(needles.prompt, 1000)])
    assert isinstance(prose, Sized)
    assert (prose.tokens, 980 <= prompt.tokens <= 1000) == (100, True)
    assert needles.missing_from((await serve.chat(prompt)).text) == []

    serve.report("just-saying", "a remark", reply, effect="warns")
    serve.detail, serve.metrics["days"] = "all there", options.days


@check("not-here")
async def not_here(serve: Serve) -> None:
    serve.skip("it does not apply")


@check("timed", exclusive=True)
async def timed(serve: Serve) -> None:
    await measure_latency(serve)


@check("routed", exclusive=True)
async def routed(serve: Serve) -> None:
    await prove_route(serve)
