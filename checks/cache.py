from preflight import Reply, Serve, check

from ._counts import expect_whole
from ._depth import Try
from ._needles import explain_miss
from ._window import window_to_prove

_PREFIX_TOKENS = 8192
# Hybrid models cache in blocks of about 2,000 tokens, so a shorter prefix may rightly miss.
_SURE_TO_HIT = 6000
_TAIL_TOKENS = 32


@check("cache", exclusive=True, long_prompts=True)
async def cache(serve: Serve) -> None:
    """Cold and warm answers on one prefix are both right; reports the hit and the speed-up."""
    needles = serve.plant.needles(1)
    room = window_to_prove(serve) - serve.tier.answer_tokens - _TAIL_TOKENS
    prompt = await serve.fit(needles.prompt, min(_PREFIX_TOKENS, room))
    [number] = needles.numbers.values()

    cold = await serve.chat(prompt, stream=True)
    found = serve.score(cold, contains=number)
    if not cold.ok or not await expect_whole(serve, prompt, cold):
        return
    if not found:
        await explain_miss(serve, 1, Try(prompt, cold, right=False))
        return
    warm = await serve.chat(prompt, stream=True)
    other_tail = await serve.chat(f"{prompt.text} Thank you.")
    for reply in (warm, other_tail):
        serve.score(reply, "cache-corrupts", contains=number)

    hit = other_tail.cached_tokens
    serve.metrics |= {"prefix_tokens": prompt.tokens, "cached_tokens": hit}
    serve.metrics["speed_up"] = speed_up = _speed_up(cold, warm)
    # Engines that don't report their cache say 0, or nothing. Timing shows whether they have one.
    if hit == 0 and prompt.tokens >= _SURE_TO_HIT and (speed_up or 0) < 3:
        serve.report("cache-cold", f"0 of {prompt.tokens:,} tokens were cached", other_tail)
    told = "hit not reported" if hit is None else f"{hit:,} of {prompt.tokens:,} tokens cached"
    serve.summarise(f"right cold and warm; {told}; first token {speed_up}x as fast")


def _speed_up(cold: Reply, warm: Reply) -> float | None:
    return round(cold.ttft_ms / warm.ttft_ms, 1) if cold.ttft_ms and warm.ttft_ms else None
