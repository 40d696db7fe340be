from typing import Any

from preflight import Reply, Serve, check
from preflight_corpora import tool

from ._tasks import call_beside_stop, called, expect_call, explain_missing_calls

# Its last argument is a number: parsers lose the closing brace when both land in one delta.
_TOOLS = [tool("reserve_stock")]
_ROUNDS = 3  # Such faults are intermittent.
# A reply that took this many times the tokens of one call held two.
_TWO_CALLS = 1.7


@check("streaming-tools")
async def streaming_tools(serve: Serve) -> None:
    """One call, and two in parallel, assemble the same streamed and not."""
    singles = await serve.together(_one_call(serve) for _ in range(_ROUNDS))
    await explain_missing_calls(serve, [reply for pair in singles for reply in pair])
    pairs = await serve.together(two_calls(serve) for _ in range(_ROUNDS))
    await explain_lone_calls(serve, pairs)
    if serve.takes("stop"):
        await call_beside_stop(serve)
    serve.summarise("single and parallel calls assembled correctly")


async def explain_lone_calls(serve: Serve, pairs: list[list[Reply]]) -> None:
    """Where a reply has one call of two, find out whether the model wrote the other as well."""
    counts = [(len(whole.calls), len(streamed.calls)) for whole, streamed in pairs]
    for (whole, streamed), count in zip(pairs, counts, strict=True):
        # One differing round can be chance, unless the model wrote as many tokens both times.
        wrote_the_same = whole.output_tokens and whole.output_tokens == streamed.output_tokens
        differs = whole.ok and streamed.ok and sorted(count) == [1, 2]
        if differs and (wrote_the_same or counts.count(count) == _ROUNDS):
            message = f"{count[0]} of two calls came back unstreamed, and {count[1]} streamed"
            serve.report("tool-call-lost", message, streamed, whole)
            return
    replies = [reply for pair in pairs for reply in pair]
    lone = max(filter(serve.is_clean, replies), key=_tokens_of_lone_call, default=None)
    if lone and (made := _tokens_of_lone_call(lone)):
        control = await serve.chat(f"{_order(serve)[1]} Use the tool.", tools=_TOOLS)
        if 0 < (usual := _tokens_of_lone_call(control)) * _TWO_CALLS <= made:
            message = f"{made} tokens were made for {lone}, and one call takes {usual}"
            serve.report("tool-call-lost", message, lone, control)
            return
    if all(count == (1, 1) for count in counts):
        serve.report("parallel-calls-unused", f"asked for two calls, got {pairs[0][0]}", *pairs[0])


def _tokens_of_lone_call(reply: Reply) -> int:
    """Return 0 unless the reply is one call whose tokens can be separated from the reasoning's."""
    if len(reply.calls) != 1 or reply.text or (reply.reasoning and not reply.reasoning_tokens):
        return 0
    return max(0, (reply.output_tokens or 0) - (reply.reasoning_tokens or 0))


def _order(serve: Serve) -> tuple[dict[str, Any], str]:
    order, quantity = serve.plant.number(), serve.plant.integer(12, 98)
    ask = f"Reserve the stock with order_id {order} and quantity {quantity}."
    return {"order_id": order, "quantity": quantity}, ask


async def _one_call(serve: Serve) -> list[Reply]:
    arguments, ask = _order(serve)
    replies = await serve.both_ways(f"{ask} Use the tool.", tools=_TOOLS)
    for reply in [] if _is_the_models_slip(serve, replies, [arguments]) else replies:
        expect_call(serve, reply, "reserve_stock", arguments)
    return replies


async def two_calls(serve: Serve, then: str = "") -> list[Reply]:
    """Ask for two calls in one turn, unstreamed and streamed. `then` ends the prompt."""
    (first, ask_first), (second, ask_second) = _order(serve), _order(serve)
    prompt = f"{ask_first} {ask_second} Use the tool twice, once for each, now.{then}"
    replies = await serve.both_ways(prompt, tools=_TOOLS, answer_tokens=160)
    for reply in [] if _is_the_models_slip(serve, replies, [first, second]) else replies:
        if len(reply.calls) < 2:
            which = second if called(reply, "reserve_stock", second) else first
            # Do not use `calls` here: a replay would then fail a reply that makes both calls.
            code = "tool-call-wrong" if reply.calls else "tool-not-called"
            if serve.score(reply, code, tool_call={"name": "reserve_stock", "arguments": which}):
                is_exact = called(reply, "reserve_stock", which)
                serve.expect(is_exact, code, expected=which, seen=reply)
        else:
            both = [
                {"name": "reserve_stock", "arguments": arguments} for arguments in (first, second)
            ]
            serve.score(reply, "tool-call-wrong", calls=both)
    return replies


def _is_the_models_slip(serve: Serve, replies: list[Reply], wanted: list[dict[str, Any]]) -> bool:
    """Use each mode as the other's control, since they share the model but not the parser."""
    whole, streamed = ([call.arguments for call in reply.calls] for reply in replies)
    slipped = whole == streamed and any(
        arguments and arguments not in wanted for arguments in whole
    )
    if slipped:
        message = f"asked for {wanted}, it wrote {replies[0]}, the same streamed and not"
        serve.report("model-limit", message, *replies)
    return slipped
