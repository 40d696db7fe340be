"""Nine short requests cover what every client of tools does. Other checks go deeper."""

import json
from functools import partial
from typing import Any

from preflight import Reply, Serve
from preflight_corpora import tool

from ._controls import is_dropped
from ._support import is_refusal
from ._tasks import FIND_ORDER, expect_call, find_order
from .streaming_tools import explain_lone_calls, two_calls
from .tool_result import explain_unused_result, replay, tool_message
from .tool_values import dictate

_RESULTS = ("tracking", "depot")
# Mistral's templates take only ids of nine letters and digits.
_CALL_ID = "call00001"


async def expect_tool_loop(serve: Serve) -> None:
    await serve.together(
        [_parallel_calls(serve), _forced_call(serve), _later_call(serve), _awkward_values(serve)]
    )


async def _parallel_calls(serve: Serve) -> None:
    """Check that two calls come back whole, and that both results reach the model."""
    asks = " ".join(f"What is the {name} number?" for name in _RESULTS)
    replies = await two_calls(serve, f" Then answer: {asks}")
    await explain_lone_calls(serve, [replies])
    whole = replies[0]
    if len(whole.calls) == len(_RESULTS) and serve.is_clean(whole):
        await _send_results(serve, whole)


async def _forced_call(serve: Serve) -> None:
    """Check that the serve accepts a forced call's id, which can have another form."""
    order = serve.plant.number()
    prompt = f"{find_order(order)} Then answer: What is the {_RESULTS[0]} number?"
    refusals = ["http-error", "tool-parser-missing", "template-broken"]
    ask = partial(serve.chat, prompt, tools=[FIND_ORDER], stream=True)
    reply = await ask(tool_choice="required", tolerate=refusals)
    if is_refusal(reply):
        reply = await ask()
    if expect_call(serve, reply, "find_order", {"order_id": order}) and serve.is_clean(reply):
        await _send_results(serve, reply)


async def _send_results(serve: Serve, calling: Reply) -> None:
    """Answer each call as a client would. The first of two results is sent as parts."""
    values = [serve.plant.number() for _ in calling.calls]
    results = [
        tool_message(call.id, f"The {name} number is {value}.", as_parts=value != values[-1])
        for name, call, value in zip(_RESULTS, calling.calls, values, strict=False)
    ]
    messages = [*calling.asked.messages, calling.message, *results]
    tools = calling.asked.tool_definitions
    answer = await replay(serve, messages, tools=tools, stream=calling.streamed)
    if answer is None or not serve.accept(answer, " and ".join(values)):
        return
    for index, value in enumerate(values, start=-len(values)):
        if value in answer.text or not serve.is_clean(answer):
            continue
        if len(values) > 1 and answer.prompt_tokens:
            # A model may answer only one of two questions, so here the token counts decide.
            missed = f"{value} in one of two tool results did not come back: {answer}"
            await is_dropped(serve, answer, index, "tool-result-dropped", missed)
        else:
            serve.score(answer, contains=value)
            await explain_unused_result(serve, answer, index, value)


async def _later_call(serve: Serve) -> None:
    """Check a call with no arguments after an earlier round, which must stay in the prompt."""
    order = serve.plant.number()
    function = {"name": "find_order", "arguments": json.dumps({"order_id": order})}
    call = {"id": _CALL_ID, "type": "function", "function": function}
    messages: list[dict[str, Any]] = [
        {"role": "user", "content": find_order(order)},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        tool_message(_CALL_ID, "Köln 📦"),
        {"role": "assistant", "content": "That order has been shipped."},
        {"role": "user", "content": "List all depots. Use the tool."},
    ]
    reply = await replay(serve, messages, tools=[FIND_ORDER, tool("list_depots")], stream=True)
    if reply and expect_call(serve, reply, "list_depots", {}):
        await is_dropped(serve, reply, 1, "history-dropped", "the prompt lacks an earlier call")


async def _awkward_values(serve: Serve) -> None:
    """Try strings that parsers mistake for numbers or markup, and a value typed by anyOf."""
    plant = serve.plant
    arguments = {
        "batch": f"{plant.integer(12, 98)}_{plant.integer(123, 987)}",
        "zip": f"00{plant.integer(123, 987)}",
        "city": "Москва 東京",
        "code": 'if a < b:\n    print("ok")',
        "shelf": plant.integer(12, 98),
    }
    await dictate(serve, "save_note", arguments)
