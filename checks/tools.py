from preflight import Reply, Serve, check

from ._controls import is_system_dropped
from ._counts import expect_whole
from ._tasks import FIND_ORDER, expect_call, explain_missing_calls, find_order
from ._tool_loop import expect_tool_loop

# A request needs this many tokens besides the prefix and the answer.
_TOOL_TOKENS = 512


@check("tools", long_prompts=True)
async def tools(serve: Serve) -> None:
    """A batch of calls on one prefix, a tool loop, parallel calls and awkward values all work."""
    # Where no call comes back at all, a loop would only show the same fault again.
    if any(reply.calls for reply in await _batch(serve)):
        await expect_tool_loop(serve)


async def _batch(serve: Serve) -> list[Reply]:
    prefix = await serve.filler(_prefix_tokens(serve))
    orders = [serve.plant.number() for _ in range(serve.tier.tool_batch)]
    # "auto", because forcing a call can bypass the parser under test.
    replies = await serve.together(
        serve.chat(
            find_order(order),
            system=f"You look up orders. Background notes follow.\n\n{prefix.text}",
            tools=[FIND_ORDER],
            tool_choice="auto",
            stream=index % 2 == 1,
        )
        for index, order in enumerate(orders)
    )
    right = sum(
        expect_call(serve, reply, "find_order", {"order_id": order}) and serve.is_clean(reply)
        for order, reply in zip(orders, replies, strict=True)
    )
    serve.metrics |= {"requests": len(orders), "right": right}
    serve.detail = f"{right}/{len(orders)} calls right"
    if told := [reply.cached_tokens for reply in replies if reply.cached_tokens is not None]:
        hits = sum(cached > prefix.tokens / 2 for cached in told)
        serve.metrics["cache_hits"] = hits
        serve.detail += f", {hits} from the cached prefix"

    longest = max(replies, key=lambda reply: reply.prompt_tokens or 0)
    if not (prefix.was_cut(longest) and await is_system_dropped(serve, [FIND_ORDER])):
        await expect_whole(serve, prefix, longest)
    await explain_missing_calls(serve, replies)
    return replies


def _prefix_tokens(serve: Serve) -> int:
    """The default prefix shrinks to a smaller window; one that the tier set does not."""
    tier = serve.tier
    if "shared_prefix_tokens" in tier.model_fields_set:
        return tier.shared_prefix_tokens
    limit = serve.identity.context_limit if tier.window_is_a_guess else None
    room = min(tier.needle_ctx, limit or tier.needle_ctx) - tier.answer_tokens - _TOOL_TOKENS
    return max(0, min(tier.shared_prefix_tokens, room))
