"""Controls, which tell a model that can't from a serve that is broken."""

from typing import Any

from preflight import Reply, Serve

from ._counts import counts_hold
from ._tasks import recall

_PADDING = " Nothing else in these notes matters, and they go on for a while." * 3
_PADDING_TOKENS = 20  # Fewer than any tokenizer makes of it.


async def explain_unused_message(
    serve: Serve,
    reply: Reply,
    messages: list[dict[str, Any]],
    tools: list[dict[str, Any]] | None,
    index: int,
    value: str,
    *,
    dropped: str,
    what: str,
) -> None:
    """`value` stood in message `index` of the request and did not come back. Find out why."""
    if not reply.ok:
        return
    messages = list(messages)
    messages[index] = _padded(messages[index])
    longer, plain = await serve.together(
        [
            serve.chat(messages, tools=tools, max_tokens=1),
            serve.chat(recall(value)),
        ]
    )
    before, after = reply.prompt_tokens, longer.prompt_tokens
    missed = f"{value} in {what} did not come back: {reply}"
    if before and after and after - before < _PADDING_TOKENS and await counts_hold(serve):
        proof = f"40 more words there take the prompt from {before} to {after} tokens"
        serve.report(dropped, f"{missed}; {proof}", reply, longer)
    elif reply.calls and before and after and reply.asked.turns[index].role != "tool":
        why = "it is in the prompt, and the model chose to call a tool and not to answer"
        serve.report("model-limit", f"{missed}; {why}", reply, longer)
    elif value in plain.text:
        serve.report("message-unheeded", f"{missed}; from a user's message it does", reply, plain)
    else:
        serve.report("model-limit", f"{missed}; nor does it from a user's message", reply, plain)


async def is_system_dropped(serve: Serve, tools: list[dict[str, Any]]) -> bool:
    """A long system message that is left out looks like a prompt that was cut."""
    short, longer = await serve.together(
        serve.chat("Hello.", system=f"You help.{more}", tools=tools, max_tokens=1)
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
    content = message["content"]
    more = _PADDING if isinstance(content, str) else [{"type": "text", "text": _PADDING}]
    return message | {"content": content + more}
