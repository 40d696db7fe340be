"""Faults of tool templates and tool parsers."""

import json
import re

from ..exchange import Exchange, RefusalError
from .registry import fault


def calls_as_markup(exchange: Exchange) -> str:
    """Take the calls away, and return them as the model wrote them."""
    calls, exchange.calls = exchange.calls, []
    if calls:
        exchange.finish = "stop"
    written = (json.dumps({"name": call.name, "arguments": call.arguments}) for call in calls)
    return "".join(f"<tool_call>{call}</tool_call>" for call in written)


@fault("admission")
def no_tool_parser(exchange: Exchange) -> None:
    """Any request with tools is refused."""
    if exchange.tools:
        raise RefusalError(400, "Tools need --enable-auto-tool-choice and --tool-call-parser.")


@fault("template")
def tools_dropped(exchange: Exchange) -> None:
    """The template never shows the tools to the model."""
    exchange.tools = []


@fault("model")
def tool_markup_leak(exchange: Exchange) -> None:
    """Calls come back as text."""
    exchange.content += calls_as_markup(exchange)


@fault("model")
def tool_leak_stream_only(exchange: Exchange) -> None:
    """Calls come back as text, in streams only."""
    if exchange.streamed:
        tool_markup_leak(exchange)


@fault("parser")
def tool_args_cut(exchange: Exchange) -> None:
    """Streamed arguments that end in a number lose their last brace."""
    for call in exchange.calls if exchange.streamed else ():
        call.written = re.sub(r"(?<=\d)\}$", "", call.written)


@fault("parser")
def tool_call_vanishes(exchange: Exchange) -> None:
    """A stream loses the second of two calls."""
    if exchange.streamed:
        del exchange.calls[1:]


@fault("wire")
def tool_args_duplicated(exchange: Exchange) -> None:
    """A streamed call of two parameters becomes a name, and a nameless call that starts twice."""
    if exchange.streamed and exchange.calls and len(exchange.calls[0].arguments) > 1:
        pieces = [entry for entry in exchange.call_entries() if "id" not in entry]
        for entry in pieces:
            entry["index"] += len(exchange.calls)
        pieces[0]["function"]["arguments"] *= 2


@fault("model")
def tool_args_double_encoded(exchange: Exchange) -> None:
    """A parameter typed through anyOf or $ref arrives as a quoted string."""
    schemas = {
        tool["name"]: tool.get("parameters", {}).get("properties") for tool in exchange.tools
    }
    for call in exchange.calls:
        for name, value in call.arguments.items():
            if value is not None and "type" not in schemas[call.name][name]:
                call.arguments[name] = json.dumps(value)


@fault("model")
def tool_value_coerced(exchange: Exchange) -> None:
    """Strings lose their underscores and their edge spaces."""
    for call in exchange.calls:
        for name, value in call.arguments.items():
            if isinstance(value, str):
                call.arguments[name] = value.strip().replace("_", "")


@fault("wire")
def tool_args_not_string(exchange: Exchange) -> None:
    """`arguments` is an object, where clients expect a string."""
    if not exchange.streamed:
        for entry, call in zip(exchange.call_entries(), exchange.calls, strict=True):
            entry["function"]["arguments"] = call.arguments


@fault("parser")
def tool_zero_args(exchange: Exchange) -> None:
    """The parser throws away a call that has no arguments."""
    if exchange.calls and not exchange.calls[0].arguments:
        exchange.calls, exchange.finish = [], "stop"


@fault("wire")
def tool_delta_fields_missing(exchange: Exchange) -> None:
    """Streamed calls have no type, under a named tool_choice."""
    if exchange.streamed and isinstance(exchange.choice, dict):
        for entry in exchange.call_entries():
            entry.pop("type", None)


@fault("wire")
def tool_index_from_one(exchange: Exchange) -> None:
    """Streamed calls are numbered from 1."""
    for entry in exchange.call_entries() if exchange.streamed else ():
        entry["index"] += 1


@fault("wire")
def tool_parallel_merged(exchange: Exchange) -> None:
    """Every streamed call has the index 0."""
    for entry in exchange.call_entries() if exchange.streamed else ():
        entry["index"] = 0


@fault("parser")
def tool_finish_stop(exchange: Exchange) -> None:
    """A streamed call finishes with "stop"."""
    if exchange.streamed and exchange.finish == "tool_calls":
        exchange.finish = "stop"


@fault("parser")
def tool_cut_looks_complete(exchange: Exchange) -> None:
    """A call that the cap cut short still finishes with "tool_calls"."""
    if exchange.calls:
        exchange.finish = "tool_calls"


@fault("template")
def tool_choice_ignored(exchange: Exchange) -> None:
    """Every tool_choice acts as "auto"."""
    exchange.choice = "auto"


@fault("parser")
def tool_name_polluted(exchange: Exchange) -> None:
    """After the first turn of a loop, function names end in a channel marker."""
    if any(turn.role == "tool" for turn in exchange.turns):
        for call in exchange.calls:
            call.name += "<|channel|>commentary"


@fault("model")
def tool_own_id_rejected(exchange: Exchange) -> None:
    """The ids of forced calls are refused when they come back."""
    if any(call_id.startswith("forced") for turn in exchange.turns for call_id in turn.call_ids):
        raise RefusalError(400, "A tool call id must be 9 letters or digits.")
    for call in exchange.calls if exchange.choice != "auto" else ():
        call.id = f"forced-{call.id}"


@fault("template")
def tool_result_dropped(exchange: Exchange) -> None:
    """A tool's result is lost when it is sent as a list of parts."""
    for turn in exchange.turns:
        if turn.role == "tool" and turn.as_parts:
            turn.text = ""


@fault("template")
def schema_suppresses_tools(exchange: Exchange) -> None:
    """With a response_format, no call is ever made."""
    if exchange.schema and exchange.choice == "auto":
        exchange.choice = "none"
