"""Ways in which healthy engines differ. No check may fail on one."""

import re

from ..exchange import Exchange, Json
from .registry import fault


def _messages(exchange: Exchange) -> list[Json]:
    return exchange.deltas() if exchange.streamed else [exchange.whole["choices"][0]["message"]]


@fault("parser", harmless=True)
def named_choice_stop(exchange: Exchange) -> None:
    """Every forced call finishes with "stop"."""
    if exchange.finish == "tool_calls" and exchange.choice != "auto":
        exchange.finish = "stop"


@fault("wire", harmless=True)
def empty_tool_calls(exchange: Exchange) -> None:
    """A plain reply has `tool_calls: []`."""
    for message in _messages(exchange):
        message["tool_calls"] = message.get("tool_calls") or []


@fault("wire", harmless=True, needs_thinking=True)
def reasoning_field_name(exchange: Exchange) -> None:
    """Reasoning comes as `reasoning_content`, and in streams under both names."""
    for message in _messages(exchange):
        take = message.get if exchange.streamed else message.pop
        message["reasoning_content"] = take("reasoning", None)


@fault("wire", harmless=True)
def sse_comments(exchange: Exchange) -> None:
    """Comment lines lie between the events."""
    exchange.events = [piece for event in exchange.events for piece in (":\n\n: ping\r\n", event)]


@fault("wire", harmless=True)
def usage_empty_choices(exchange: Exchange) -> None:
    """Usage is null on every chunk but a last one with no choices."""
    for body in exchange.bodies():
        body.setdefault("usage", None)


@fault("wire", harmless=True)
def usage_with_choices(exchange: Exchange) -> None:
    """The usage chunk has a choice."""
    for body in exchange.bodies():
        body["choices"] = body["choices"] or [{"index": 0, "delta": {}}]


@fault("parser", harmless=True)
def empty_think_block(exchange: Exchange) -> None:
    """A free-text answer starts with an empty pair of think tags."""
    if exchange.content and not exchange.schema:
        exchange.content = "<think>\n\n</think>\n\n" + exchange.content


@fault("parser", harmless=True)
def whitespace_near_calls(exchange: Exchange) -> None:
    """Streams have blank lines before the answer or the call."""
    if exchange.streamed:
        exchange.content = "\n\n" + exchange.content


@fault("wire", harmless=True)
def null_first_delta(exchange: Exchange) -> None:
    """The opening delta has null content."""
    for delta in exchange.deltas()[:1]:
        delta["content"] = None


@fault("wire", harmless=True)
def whole_call_in_one_delta(exchange: Exchange) -> None:
    """A streamed call comes in one piece."""
    for entry in exchange.call_entries() if exchange.streamed else ():
        whole = exchange.calls[entry["index"]].written
        entry["function"]["arguments"] = whole if "id" in entry else ""


@fault("wire", harmless=True)
def repeated_id_in_deltas(exchange: Exchange) -> None:
    """Later deltas repeat the id and the type, or send an empty id and a null name."""
    for position, entry in enumerate(exchange.call_entries() if exchange.streamed else ()):
        entry.setdefault("id", exchange.calls[entry["index"]].id if position % 2 else "")
        entry["type"] = "function"
        entry["function"].setdefault("name", None)


@fault("parser", harmless=True)
def call_id_format(exchange: Exchange) -> None:
    """Call ids are bare digits that start again in every reply."""
    for index, call in enumerate(exchange.calls):
        call.id = str(index)


@fault("model", harmless=True)
def greedy_not_repeatable(exchange: Exchange) -> None:
    """The same request is worded differently each time."""
    if re.fullmatch(r"\d{6}(, \d{6})*", exchange.content):
        opening = ["", "It is ", "You asked for **"][exchange.number % 3]
        exchange.content = opening + exchange.content


@fault("wire", harmless=True)
def cached_tokens_absent(exchange: Exchange) -> None:
    """Usage says nothing about the cache."""
    for body in exchange.bodies():
        if body.get("usage"):
            body["usage"]["prompt_tokens_details"] = None


@fault("admission", harmless=True)
def short_prefix_no_hit(exchange: Exchange) -> None:
    """The cache works in blocks of 2,048 tokens."""
    exchange.cached_tokens -= exchange.cached_tokens % 2048


@fault("template", harmless=True)
def any_model_name_ok(exchange: Exchange) -> None:
    """Any model name is answered."""
    exchange.model = None


@fault("wire", harmless=True)
def alias_in_model_field(exchange: Exchange) -> None:
    """The reply names another model than the request did."""
    for body in exchange.bodies():
        body["model"] = "openai/backend"


@fault("wire", harmless=True)
def extra_fields(exchange: Exchange) -> None:
    """Bodies have vendor keys, and every chunk has its own id."""
    for index, body in enumerate(exchange.bodies()):
        body |= {"id": f"chunk-{index}", "timings": {"predicted_ms": 1.5}, "token_ids": None}


@fault("parser", harmless=True)
def markup_when_cut(exchange: Exchange) -> None:
    """A call that the cap cut short is left as markup in the content."""
    if exchange.calls and exchange.finish == "length":
        call = exchange.calls[0]
        markup = f'<tool_call>{{"name": "{call.name}", "arguments": {call.written}'
        exchange.content = "<tool_call>" if exchange.cap == 1 else markup
        exchange.calls = []


@fault("parser", harmless=True, needs_thinking=True)
def think_tag_when_cut(exchange: Exchange) -> None:
    """An unstreamed reply that the cap cut at its opening think tag has that tag as content."""
    if exchange.reasoning and exchange.cap == 1 and not exchange.streamed:
        exchange.reasoning, exchange.content = "", "<think>"


@fault("parser", harmless=True, needs_thinking=True)
def header_when_cut(exchange: Exchange) -> None:
    """A reply that the cap cut before its answer has part of gpt-oss's header as content."""
    header = ["<|start|>", "assistant", "<|channel|>", "final"]
    if exchange.finish == "length" and not (exchange.content or exchange.calls):
        exchange.content = "".join(header[: 1 + exchange.number % len(header)])


@fault("model", harmless=True, needs_thinking=True)
def native_language_mixing(exchange: Exchange) -> None:
    """Sampled reasoning has a Chinese word in it."""
    if exchange.reasoning and exchange.body.get("temperature") != 0:
        exchange.reasoning += " 好的."


@fault("template", harmless=True)
def template_changed(exchange: Exchange) -> None:
    """The chat template adds a few more tokens than it did."""
    exchange.prompt_tokens += 9
