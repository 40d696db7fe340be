from preflight import Serve, check

from ._counts import expect_whole
from ._needles import explain_miss, try_needles
from ._tasks import ANY_PROMPT
from ._window import window_to_prove

_SHALLOWEST = 0.98


@check("needle", long_prompts=True, apis=ANY_PROMPT)
async def needle(serve: Serve) -> None:
    """Numbers planted from the start to the end of a prompt that fills needle_ctx come back."""
    window, limit = window_to_prove(serve), serve.identity.context_limit
    target = window - serve.tier.answer_tokens
    serve.metrics |= {"window": window, "target_tokens": target, "proven_tokens": 0}
    count = serve.tier.needles
    deep = await try_needles(serve, count, target)
    off_target = not _SHALLOWEST * target <= deep.tokens <= target
    estimated = deep.prompt.method == "usage" and not deep.prompt.was_cut(deep.reply)
    if deep.right and off_target and estimated:
        # Only the size was off. This reply has calibrated it.
        deep = await try_needles(serve, count, target * deep.prompt.tokens // deep.tokens)
    serve.metrics |= {"prompt_tokens": deep.tokens, "counted_by": deep.prompt.method}

    if not deep.reply.ok or not await expect_whole(serve, deep.prompt, deep.reply):
        return
    if not deep.right:
        await explain_miss(serve, count, deep)
    elif deep.prompt.method is None and not deep.reply.prompt_tokens:
        serve.report("depth-unproven", "the answer is right, but nothing counts tokens", deep.reply)
    else:
        serve.metrics["proven_tokens"] = deep.tokens
        depth = f"{deep.tokens:,} prompt tokens"
        serve.detail = f"{count}/{count} found in {depth}"
        fills = _SHALLOWEST * target <= deep.tokens <= target
        serve.expect(fills, "depth-unproven", expected=f"98-100% of {target:,}", seen=depth)
        holds = limit is None or limit >= window
        serve.expect(holds, "context-too-small", expected=f"a window of {window:,}", seen=limit)
