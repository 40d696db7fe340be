from typing import Any

from preflight import Reply, Serve, check

from ._controls import explain_unused_message
from ._tasks import FIND_ORDER, expect_call, explain_missing_calls, find_order

_TURNS = 3
_THOUGHT = ("reasoning", "reasoning_content", "thinking_blocks")


@check("tool-result")
async def tool_result(serve: Serve) -> None:
    """Over three turns that replay the server's own messages, each tool result comes back."""
    await serve.together(_loop(serve, stream) for stream in (False, True))
    serve.summarise(f"{_TURNS} turns, streamed and not; results as strings and as parts")


async def _loop(serve: Serve, stream: bool) -> None:
    messages: list[dict[str, Any]] = []
    for turn in range(_TURNS):
        order, tracking = serve.plant.number(), serve.plant.number()
        ask = f"{find_order(order)} Then answer: What is the tracking number?"
        messages.append({"role": "user", "content": ask})
        # A forced call can get an id of another form, which must be accepted back too.
        choice = "required" if turn == _TURNS - 1 else "auto"
        call = await replay(serve, messages, stream=stream, tool_choice=choice)
        if call is None:
            return
        if not expect_call(serve, call, "find_order", {"order_id": order}):
            await explain_missing_calls(serve, [call])
            return

        result = tool_message(call.calls[0].id, f"The tracking number is {tracking}.", turn == 1)
        messages += [call.message, result]
        answer = await replay(serve, messages, stream=stream)
        if answer is None:
            return
        if not serve.score(answer, contains=tracking):
            await explain_unused_result(serve, answer, -1, tracking)
            return
        messages.append({"role": "assistant", "content": answer.text})


def tool_message(call_id: str, text: str, as_parts: bool = False) -> dict[str, Any]:
    content = [{"type": "text", "text": text}] if as_parts else text
    return {"role": "tool", "tool_call_id": call_id, "content": content}


async def explain_unused_result(serve: Serve, reply: Reply, index: int, value: str) -> None:
    as_parts = isinstance(reply.asked.turns[index].content, list)
    what = f"a tool result sent as {'parts' if as_parts else 'a string'}"
    await explain_unused_message(
        serve, reply, index, value, dropped="tool-result-dropped", what=what
    )


async def replay(serve: Serve, messages: list[dict[str, Any]], **options: Any) -> Reply | None:
    """Send a conversation that may hold calls and their results. Return None if that fails."""
    replaying = len(messages) > 1
    refusals = ["http-error", "template-broken"] if replaying else []
    options.setdefault("tools", [FIND_ORDER])
    reply = await serve.chat(messages, tolerate=refusals, **options)
    if reply.failure and reply.failure.code in refusals:
        seen = f"at message {len(messages)}: {reply}"
        bare = [{k: v for k, v in message.items() if k not in _THOUGHT} for message in messages]
        has_thought = any(message.get(key) for message in messages for key in _THOUGHT)
        if has_thought and (other := await serve.chat(bare, tolerate=refusals, **options)).ok:
            seen += "; without the earlier thinking it is accepted"
            serve.report("thinking-replay-rejected", seen, reply, other)
        else:
            serve.report("tool-replay-rejected", seen, reply)
    return reply if reply.ok else None
