from typing import Any

from preflight import Reply, Serve, check

from ._controls import explain_unused_message
from ._tasks import FIND_ORDER, expect_call, explain_missing_calls, find_order

_TURNS = 3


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
        call = await _replay(serve, messages, stream=stream, tool_choice=choice)
        if call is None:
            return
        if not expect_call(serve, call, "find_order", {"order_id": order}):
            await explain_missing_calls(serve, [call])
            return

        result = f"The tracking number is {tracking}."
        content = [{"type": "text", "text": result}] if turn == 1 else result
        messages += [
            call.message,
            {"role": "tool", "tool_call_id": call.calls[0].id, "content": content},
        ]
        answer = await _replay(serve, messages, stream=stream)
        if answer is None:
            return
        if not serve.score(answer, contains=tracking):
            what = "a tool result sent as " + ("parts" if turn == 1 else "a string")
            await explain_unused_message(
                serve,
                answer,
                messages,
                [FIND_ORDER],
                -1,
                tracking,
                dropped="tool-result-dropped",
                what=what,
            )
            return
        messages.append({"role": "assistant", "content": answer.text})


async def _replay(serve: Serve, messages: list[dict[str, Any]], **options: Any) -> Reply | None:
    replaying = len(messages) > 1
    refusals = ["http-error", "template-broken"] if replaying else []
    reply = await serve.chat(messages, tools=[FIND_ORDER], tolerate=refusals, **options)
    if reply.failure and reply.failure.code in refusals:
        serve.report("tool-replay-rejected", f"at message {len(messages)}: {reply}", reply)
    return reply if reply.ok else None
