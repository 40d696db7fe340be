from typing import Any

from preflight import Reply, Serve, check

from ._errors import expect_clean_refusal
from ._tasks import FIND_ORDER, copy_out, parsed, recall

_PROSE_TOKENS = 200
_COUNTED_FIELDS = ("model", "system", "messages", "tools", "tool_choice", "thinking")
_NO_SUCH_ROUTE = (404, 405, 501)
# On a few hundred tokens, an estimate by another tokenizer with no template is this close.
_NEAR_ENOUGH = 0.25


@check("messages", apis=["messages"])
async def messages(serve: Serve) -> None:
    """count_tokens agrees with usage, a stop sequence is named, and errors are Anthropic's."""
    await serve.together([_count_tokens(serve), _stop_sequence(serve), _errors(serve)])
    serve.summarise("count_tokens, stop_sequence and errors will do for clients")


async def _count_tokens(serve: Serve) -> None:
    """Check the token count, which agents use to decide when to shorten their history."""
    question = recall(serve.plant.number())
    plain = await serve.chat(question, max_tokens=1)
    page = await _count(serve, plain)
    if page.status in _NO_SUCH_ROUTE:
        serve.supports["count_tokens"] = "refused"
        serve.report("count-tokens-missing", f"/messages/count_tokens gives {page}", page)
        return
    if not (serve.accept(plain) and serve.accept(page, "a count") and plain.prompt_tokens):
        return
    serve.supports["count_tokens"] = "yes"
    for part, request in _with_more(question, (await serve.filler(_PROSE_TOKENS)).text).items():
        longer = await serve.chat(request.pop("messages", question), max_tokens=1, **request)
        longer_page = await _count(serve, longer)
        if not (serve.accept(longer) and serve.accept(longer_page, "a count")):
            continue
        used, counted = longer.prompt_tokens or 0, _told(longer_page)
        seen = f"with {part}, count_tokens says {counted}, and usage {used}"
        if counted - _told(page) < (used - plain.prompt_tokens) / 3:
            serve.supports["count_tokens"] = "broken"
            without = f"without, {_told(page)} and {plain.prompt_tokens}"
            serve.report("count-tokens-wrong", f"{seen}; {without}", longer_page, longer, page)
        elif abs(counted - used) > _NEAR_ENOUGH * used:
            serve.report("count-tokens-inexact", seen, longer_page, longer)


def _with_more(question: str, prose: str) -> dict[str, dict[str, Any]]:
    function = {"name": "find_order", "arguments": '{"order_id": "latest"}'}
    loop = [
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [{"id": "call00000", "function": function}]},
        {"role": "tool", "tool_call_id": "call00000", "content": prose * 3},
    ]
    described = FIND_ORDER | {"function": FIND_ORDER["function"] | {"description": prose}}
    return {
        "a long system prompt": {"system": prose},
        "a long tool description": {"tools": [described]},
        "a long tool result": {"messages": loop, "tools": [FIND_ORDER]},
    }


async def _count(serve: Serve, reply: Reply) -> Reply:
    below = "/v1" if serve.tier.base_url.endswith("/v1") else ""
    body = {key: value for key, value in reply.request.items() if key in _COUNTED_FIELDS}
    return await serve.fetch(f"{below}/messages/count_tokens", body)


def _told(page: Reply) -> int:
    return count if isinstance(count := page.json.get("input_tokens"), int) else 0


async def _stop_sequence(serve: Serve) -> None:
    """Check how a stop sequence is reported. The `limits` check tests whether it stops at all."""
    *before, stop, last = serve.plant.words(5)
    reply = await serve.chat(copy_out(", ".join([*before, stop, last])), stop=[stop])
    # Stock engines stop in a thought that quotes the list.
    if serve.accept(reply) and (reply.text or reply.reasoning).rstrip(", \n").endswith(before[-1]):
        told = {key: reply.json.get(key) for key in ("stop_reason", "stop_sequence")}
        if told != {"stop_reason": "stop_sequence", "stop_sequence": stop}:
            serve.report("stop-sequence-unnamed", f"{stop!r} ended a reply that has {told}", reply)


async def _errors(serve: Serve) -> None:
    what = "a request whose messages are a number"
    refusal = await expect_clean_refusal(serve, {"messages": 7}, what)
    if refusal and parsed(refusal.raw).get("type") != "error":
        message = f'{what} is refused in another API\'s words, with no "type": "error"'
        serve.report("error-unclean", message, refusal)
