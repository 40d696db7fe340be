"""Faults of reasoning parsers and structured output."""

from ..exchange import Exchange
from .registry import fault
from .tools import calls_as_markup


def _spill(exchange: Exchange, opening: str, closing: str) -> None:
    if exchange.reasoning:
        exchange.content = f"{opening}{exchange.reasoning}{closing}{exchange.content}"
        exchange.reasoning = ""


@fault("model", needs_thinking=True)
def think_in_content(exchange: Exchange) -> None:
    """Reasoning comes before the answer in the content, with only a closing tag."""
    _spill(exchange, "", "</think>\n\n")


@fault("model", needs_thinking=True)
def think_untagged(exchange: Exchange) -> None:
    """Reasoning comes before the answer in the content, with no tag at all."""
    _spill(
        exchange, "Okay, let me work out what is wanted here. ", " Wait, let me check again.\n\n"
    )


@fault("model", needs_thinking=True)
def think_leak_stream_only(exchange: Exchange) -> None:
    """Streams carry the reasoning as content, in one model family's own tags."""
    if exchange.streamed:
        _spill(exchange, "<mm:think>", "</mm:think>")


@fault("parser", needs_thinking=True)
def answer_in_reasoning(exchange: Exchange) -> None:
    """With thinking off, the parser still takes everything for reasoning."""
    if exchange.switch is False:
        exchange.reasoning, exchange.content = exchange.content, ""


@fault("template")
def thinking_switch_ignored(exchange: Exchange) -> None:
    """The model thinks whatever the request says."""
    exchange.thinks = True


@fault("model", needs_thinking=True)
def tool_call_lost_in_reasoning(exchange: Exchange) -> None:
    """The call is written before the think block closes, and stays there."""
    if exchange.thinks:
        exchange.reasoning += calls_as_markup(exchange)


@fault("model", needs_thinking=True)
def stop_fires_in_reasoning(exchange: Exchange) -> None:
    """A stop string also ends the reasoning."""
    for stop in exchange.stops:
        if stop in exchange.reasoning:
            exchange.reasoning, exchange.content = exchange.reasoning.partition(stop)[0], ""


@fault("template")
def schema_ignored(exchange: Exchange) -> None:
    """response_format has no effect."""
    exchange.schema = None


@fault("model")
def schema_endless_whitespace(exchange: Exchange) -> None:
    """The JSON starts, and then blank lines run to the cap."""
    if exchange.schema and exchange.content:
        exchange.content = exchange.content[:10] + "\n\t" * 400
        exchange.finish = "length"


@fault("model", needs_thinking=True)
def schema_vs_thinking(exchange: Exchange) -> None:
    """With thinking off, the JSON has an extra opening brace."""
    if exchange.schema and exchange.content and exchange.switch is False:
        exchange.content = "{" + exchange.content
