from functools import partial

from preflight import Serve, Sized, check

from ._counts import expect_whole
from ._depth import Try, report_breaking_point, short_control
from ._tasks import FIND_ORDER, expect_call, explain_missing_calls, find_order
from ._window import window_to_prove


@check("long-tools", long_prompts=True)
async def long_tools(serve: Serve) -> None:
    """A call is still right in a prompt that fills needle_ctx."""
    order = serve.plant.number()
    prompt = await _prompt(serve, order, window_to_prove(serve) - serve.tier.answer_tokens)
    # One after the other, so that the second can be served from the cache.
    for stream in (True, False):
        reply = await serve.chat(prompt, tools=[FIND_ORDER], stream=stream)
        if not await expect_whole(serve, prompt, reply) or not reply.ok:
            return
        if not expect_call(serve, reply, "find_order", {"order_id": order}):
            await _explain_miss(serve, Try(prompt, reply, right=False))
            return
    if prompt.method is None and not reply.prompt_tokens:
        serve.report("depth-unproven", "the call is right, but nothing counts tokens", reply)
    serve.metrics["prompt_tokens"] = depth = reply.prompt_tokens or prompt.tokens
    serve.summarise(f"a right call in {depth:,} prompt tokens, streamed and not")


async def _prompt(serve: Serve, order: str, tokens: int) -> Sized:
    ask = find_order(order)
    return await serve.fit(lambda prose: f"{prose}\n\n{ask}", tokens, tools=[FIND_ORDER])


async def _try(serve: Serve, tokens: int, *, stream: bool) -> Try:
    prompt = await _prompt(serve, order := serve.plant.number(), tokens)
    reply = await serve.chat(prompt, tools=[FIND_ORDER], stream=stream)
    call = {"name": "find_order", "arguments": {"order_id": order}}
    return Try(prompt, reply, bool(serve.score(reply, calls=[call])))


async def _explain_miss(serve: Serve, deep: Try) -> None:
    task = partial(_try, serve, stream=deep.reply.streamed)
    short = await short_control(task)
    await explain_missing_calls(serve, [short.reply])
    # The unstreamed request came second, so this depth has been seen to work.
    if short.right and deep.reply.streamed:
        await report_breaking_point(serve, task, short, deep)
