"""Control requests, which distinguish a weak model from a broken serve."""

from typing import Any

from preflight import Reply, Serve

from ._counts import ask_for_count, counts_hold
from ._tasks import recall

_PADDING = " Nothing else in these notes matters, and they go on for a while." * 3
_PADDING_TOKENS = 20  # Every tokenizer gives it more tokens than this.


async def is_dropped(serve: Serve, reply: Reply, index: int, code: str, what: str) -> bool:
    """Report `code` if making message `index` of the reply's request longer adds no tokens."""
    messages = list(reply.asked.messages)
    messages[index] = _padded(messages[index])
    longer = await ask_for_count(serve, messages, tools=reply.asked.tool_definitions or None)
    before, after = reply.prompt_tokens, longer.prompt_tokens
    if not (before and after and after - before < _PADDING_TOKENS and await counts_hold(serve)):
        return False
    proof = f"40 more words there take the prompt from {before} to {after} tokens"
    serve.report(code, f"{what}; {proof}", reply, longer)
    return True


async def explain_unused_message(
    serve: Serve, reply: Reply, index: int, value: str, *, dropped: str, what: str
) -> None:
    """Find out why `value`, which stood in message `index` of the request, did not come back."""
    missed = f"{value} in {what} did not come back: {reply}"
    if not reply.ok or await is_dropped(serve, reply, index, dropped, missed):
        return
    if reply.calls and reply.prompt_tokens and reply.asked.turns[index].role != "tool":
        why = "it is in the prompt, and the model chose to call a tool and not to answer"
        serve.report("model-limit", f"{missed}; {why}", reply)
        return
    plain = await serve.chat(recall(value))
    if value in plain.text:
        serve.report("message-unheeded", f"{missed}; from a user's message it does", reply, plain)
    else:
        serve.report("model-limit", f"{missed}; nor does it from a user's message", reply, plain)


async def is_system_dropped(serve: Serve, tools: list[dict[str, Any]]) -> bool:
    """Check for a dropped system message, which would look like a truncated prompt."""
    short, longer = await serve.together(
        ask_for_count(serve, "Hello.", system=f"You help.{more}", tools=tools)
        for more in ("", _PADDING)
    )
    before, after = short.prompt_tokens, longer.prompt_tokens
    if not (before and after and after - before < _PADDING_TOKENS and await counts_hold(serve)):
        return False
    proof = f"40 more words there take it from {before} to {after} tokens"
    message = f"beside tools, the prompt lacks the system message: {proof}"
    serve.report("system-dropped", message, longer, short)
    return True


def _padded(message: dict[str, Any]) -> dict[str, Any]:
    """Return the message with more text in its first call, or else in its content."""
    if calls := message.get("tool_calls"):
        function = calls[0]["function"]
        padded = function["arguments"].replace('"}', f'{_PADDING}"}}')
        return message | {"tool_calls": [calls[0] | {"function": function | {"arguments": padded}}]}
    content = message["content"]
    more = _PADDING if isinstance(content, str) else [{"type": "text", "text": _PADDING}]
    return message | {"content": content + more}
