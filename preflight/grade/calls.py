"""Tool calls that a client could not use, and calls that were never parsed."""

import re
from collections.abc import Iterator

from ..wire.reply import Problem, Reply
from ..wire.untrusted import dumps, excerpt
from .families import FAMILIES

CALL_MARKUP = re.compile(
    r"</?(?:\w+:)?(?:tool_calls?|function_calls?|TOOLCALL)>|\[TOOL_CALLS\]|<function=|<invoke name="
    r"|<[|｜](?:python_tag|tool[_▁]calls?|DSML)[^>]{0,30}>|<tool_call\|>|to=functions\.|```tool_code"
)
# Go prints an empty struct field like this. None of our requests shows it to the model.
_GO_NIL = "<nil>"


def has_call_markup(text: str, tools: list[str]) -> bool:
    """Detect a model's own call syntax: tags, bare JSON, or a Python-like list."""
    if not tools:
        return False
    names = "|".join(map(re.escape, tools))
    bare = rf'"name"\s*:\s*"(?:{names})"\s*,\s*"(?:arguments|parameters)"|\A\[?(?:{names})\(\w*[=)]'
    if CALL_MARKUP.search(text) or re.search(bare, text):
        return True
    return bool(text) and any(family.has_call(text, tools) for family in FAMILIES)


def unparsed_call(reply: Reply) -> Iterator[Problem]:
    tools = reply.asked.tool_names
    # Under "none" engines switch the parser off, and a cut call can't be parsed.
    is_parsed = tools and reply.asked.tool_choice != "none" and reply.finish_reason != "length"
    if is_parsed and not CALL_MARKUP.search(reply.sent_text):
        if has_call_markup(reply.text, tools):
            yield Problem("tool-markup-leak", f"call syntax came as text in the content: {reply}")
        elif not reply.calls and not reply.text and has_call_markup(reply.reasoning, tools):
            seen = excerpt(reply.reasoning)
            yield Problem("tool-call-in-reasoning", f"the call is in the reasoning: {seen!r}")


def garbled_tools(reply: Reply) -> Iterator[Problem]:
    for call in reply.calls:
        if _GO_NIL in dumps(call.arguments) and _GO_NIL not in reply.sent_text:
            seen = excerpt(str(call))
            yield Problem("tools-garbled-in-prompt", f"an argument holds {_GO_NIL}: {seen}")


def unusable_calls(reply: Reply) -> Iterator[Problem]:
    tools, choice = reply.asked.tool_names, reply.asked.tool_choice or "auto"
    for call in reply.calls:
        seen = excerpt(str(call))
        lacking = [name for name in ("id", "type", "name") if not getattr(call, name)]
        if lacking:
            yield Problem("tool-call-incomplete", f"a call has no {' or '.join(lacking)}: {seen}")
        if call.name and call.name not in tools:
            yield Problem("tool-name-unknown", f"{seen} is none of: {', '.join(tools)}")
        if reply.finish_reason == "length":
            continue
        if call.arguments is None:
            yield Problem("tool-arguments-invalid", f"arguments are not one JSON object: {seen}")
        elif not call.raw_arguments.strip():
            yield Problem("tool-arguments-empty", f"{call.name} has '' for arguments, not '{{}}'")
    ids = [call.id for call in reply.calls if call.id]
    if len(set(ids)) < len(ids):
        yield Problem("tool-ids-repeated", f"two calls of one reply share an id: {reply}")

    # A forced call may finish with "stop", as it does at OpenAI.
    if reply.calls and reply.finish_reason == "stop" and choice == "auto":
        yield Problem("tool-finish-wrong", "a call came with finish_reason 'stop'")
    elif not reply.calls and reply.finish_reason == "tool_calls":
        yield Problem("tool-finish-wrong", "finish_reason is 'tool_calls', with no call")
