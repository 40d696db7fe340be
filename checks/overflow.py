from preflight import Serve, check

from ._tasks import ANY_PROMPT, ask_back, recall

_EXCESS = 1.1
_REFUSALS = ("context-too-small", "http-error")


@check("overflow", exclusive=True, heavy=True, apis=ANY_PROMPT)
async def overflow(serve: Serve) -> None:
    """A prompt over the limit is refused with a 4xx, streamed and not, and the serve carries on."""
    limit = serve.identity.context_limit
    if limit is None:
        serve.skip("the serve does not tell its context limit")
    order = serve.plant.number()
    prose = await serve.filler(round(limit * _EXCESS) + 256)
    if prose.method is None:
        serve.skip("nothing counts tokens, so a prompt can't be sized to pass the limit")
    prompt = f"{prose.text}\n\n{recall(order)}"
    for stream in (False, True):
        reply = await serve.chat(prompt, stream=stream, max_tokens=1, tolerate=_REFUSALS)
        sent = f"about {prose.tokens:,} tokens, against a limit of {limit:,}"
        if reply.ok:
            serve.accept(reply, "a refusal")
            counted = f"; it counted {reply.prompt_tokens:,}" if reply.prompt_tokens else ""
            serve.report("overflow-accepted", f"HTTP 200 for {sent}{counted}", reply)
        elif reply.status and reply.status >= 500:
            serve.report("overflow-unclean", f"{sent}, got {reply}", reply)

    after = await ask_back(serve, order)
    serve.score(after, "wrong-answer", contains=order)
    serve.summarise(f"a prompt over {limit:,} tokens is refused, streamed and not")
