from preflight import Serve, check

from ._tasks import FIND_ORDER, called, expect_call, expect_whole, explain_missing_calls, find_order
from ._window import window_to_prove


@check("long-tools", heavy=True)
async def long_tools(serve: Serve) -> None:
    """A call is still right in a prompt that fills needle_ctx."""
    order = serve.plant.number()
    arguments, ask = {"order_id": order}, find_order(order)
    tokens = window_to_prove(serve) - serve.tier.answer_tokens
    prompt = await serve.fit(lambda prose: f"{prose}\n\n{ask}", tokens, tools=[FIND_ORDER])
    # One after the other, so that the second can be served from the cache.
    for stream in (True, False):
        reply = await serve.chat(prompt, tools=[FIND_ORDER], stream=stream)
        if not expect_whole(serve, prompt, reply) or not reply.ok:
            return
        depth = reply.prompt_tokens or prompt.tokens
        if not expect_call(serve, reply, "find_order", arguments):
            short = await serve.chat(ask, tools=[FIND_ORDER], stream=stream)
            await explain_missing_calls(serve, [short])
            if stream and called(short, "find_order", arguments):
                message = f"the call is right in a short prompt; in {depth:,} tokens it is {reply}"
                serve.report("context-degrades", message, reply, short)
            return
    if prompt.method is None and not reply.prompt_tokens:
        serve.report("depth-unproven", "the call is right, but nothing counts tokens", reply)
    serve.metrics["prompt_tokens"] = depth
    serve.summarise(f"a right call in {depth:,} prompt tokens, streamed and not")
