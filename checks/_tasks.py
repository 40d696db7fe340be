"""Tasks that several checks set, and how each is graded."""

import json
import re
from typing import Any

from preflight import Reply, Serve
from preflight_corpora import tool

from ._counts import ask_for_count, counts_hold

FIND_ORDER = tool("find_order")
# Not "my order": some models then plead that they have no access to personal data.
ASK_ORDER = "Question: What is the order number? Reply with ONLY the number."
# These APIs are for checks that can also set their task as a bare prompt.
ANY_PROMPT = ("conversation", "completions")
CLOZE_TOKENS = 12
# An engine holds back as much text as a stop string is long, which puts its parsers out of step.
UNUSED_STOP = "#0123456789#"
# Fewer tokens than this can't be the declaration of a tool.
_SMALLEST_TOOL = 10
_DELIBERATION = re.compile(
    r"\b(?:the user (?:is|wants|asks|asked|says|said|wrote)|let me|wait,|hmm|we need to"
    r"|I need to|I should|thinking process)",
    re.IGNORECASE,
)
_LONG_PREAMBLE = 150


def report_deliberation(serve: Serve, reply: Reply) -> None:
    """Report a reply to `recall` that thinks aloud before it gives the one number."""
    if len(reply.text) > _LONG_PREAMBLE and len(_DELIBERATION.findall(reply.text)) > 1:
        serve.report("reasoning-in-content", f"asked for one number, got {reply}", reply)


def recall(order: str) -> str:
    return f"The order number is {order}.\n\n{ASK_ORDER}"


def cloze(order: str) -> str:
    """Write a prompt to complete, which even a base model answers by copying from it."""
    return f"The order number is {order}.\nThe order number is {order}.\nThe order number is"


def is_bare(serve: Serve) -> bool:
    return serve.api == "completions"


async def ask_back(serve: Serve, order: str, *, stream: bool = False) -> Reply:
    """Ask the model to repeat a value, in the form that suits the API."""
    if is_bare(serve):
        return await serve.chat(cloze(order), stream=stream, max_tokens=CLOZE_TOKENS)
    return await serve.chat(recall(order), stream=stream)


def recall_as_json(order: str) -> str:
    return f"The order number is {order}. What is the order number? Answer in JSON."


def copy_out(text: str) -> str:
    return f"Repeat this text exactly, and write nothing else:\n{text}"


def count_to(last: int) -> str:
    return f"Count from 1 to {last}, with commas between the numbers."


def find_order(order: str) -> str:
    return f"Find the order with order_id {order}. Use the tool."


def schema_format(properties: dict[str, Any]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    return {
        "type": "json_schema",
        "json_schema": {"name": "reply", "strict": True, "schema": schema},
    }


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def called(reply: Reply, name: str, *arguments: dict[str, Any]) -> bool:
    """Expect exactly these calls of `name` in the reply, in any order."""
    made = [call.arguments for call in reply.calls if call.name == name]
    return len(made) == len(reply.calls) == len(arguments) and all(a in made for a in arguments)


def expect_call(serve: Serve, reply: Reply, name: str, arguments: dict[str, Any]) -> bool:
    code = "tool-call-wrong" if reply.calls else "tool-not-called"
    return bool(serve.score(reply, code, calls=[{"name": name, "arguments": arguments}]))


async def call_beside_stop(serve: Serve, thinking: bool | None = None) -> None:
    """Stream a call, in a request whose stop string never comes."""
    order = serve.plant.number()
    options: dict[str, Any] = {"stop": [UNUSED_STOP], "stream": True, "thinking": thinking}
    reply = await serve.chat(
        find_order(order), tools=[FIND_ORDER], tolerate=["stop-in-reasoning"], **options
    )
    if "stop-in-reasoning" in dict(serve.scan(reply)):
        message = "with a stop string that never comes, a stream ends after its reasoning"
        serve.report("tool-call-lost", message, reply)
    expect_call(serve, reply, "find_order", {"order_id": order})


async def explain_missing_calls(serve: Serve, replies: list[Reply]) -> None:
    """Where no reply has a call, find out whether the model was ever shown the tools."""
    answered = [reply for reply in replies if reply.ok]
    if not answered or any(reply.calls for reply in answered):
        return
    with_tools, without = await serve.together(
        ask_for_count(serve, find_order("1"), tools=tools) for tools in ([FIND_ORDER], None)
    )
    shown, bare = with_tools.prompt_tokens, without.prompt_tokens
    if shown and bare and shown - bare < _SMALLEST_TOOL and await counts_hold(serve):
        message = f"a prompt has {shown} tokens with a tool and {bare} without it"
        serve.report("tools-not-in-prompt", message, with_tools, without)
