"""Faults that only a long session, or a request as an agent sends it, sets off."""

import zlib

from ..exchange import Exchange, RefusalError
from .registry import fault


@fault("model")
def long_history_loops(exchange: Exchange) -> None:
    """After ten tool rounds, one reply in three repeats a fragment."""
    rounds = sum(bool(turn.call_ids) for turn in exchange.turns)
    if rounds >= 10 and zlib.crc32(exchange.turns[-1].text.encode()) % 3 == 0:
        exchange.content, exchange.calls, exchange.finish = "Let me check that. " * 200, [], "stop"


@fault("model", needs_thinking=True)
def agent_prompt_exclamations(exchange: Exchange) -> None:
    """With a long system prompt, several tools and thinking, the reasoning is all `!`."""
    system = sum(len(turn.text) for turn in exchange.turns if turn.role in ("system", "developer"))
    if system > 4000 and len(exchange.tools) >= 3 and exchange.thinks:
        exchange.reasoning, exchange.content, exchange.calls = "!" * 500, "", []
        exchange.finish = "length"


@fault("adapter", api="messages")
def messages_system_turn_refused(exchange: Exchange) -> None:
    """A `system` turn among the messages gets HTTP 400."""
    if any(message["role"] == "system" for message in exchange.untranslated["messages"]):
        raise RefusalError(400, "Input should be 'user' or 'assistant'.")


@fault("template", api="messages", needs_thinking=True)
def messages_thinking_replay_refused(exchange: Exchange) -> None:
    """A thinking block in the history gets HTTP 400."""
    if any(turn.reasoning for turn in exchange.turns):
        raise RefusalError(400, "The content of a message is not valid.")


@fault("template", api="messages")
def messages_first_line_changes(exchange: Exchange) -> None:
    """A line that changes with each turn reaches the prompt, at the start of the system text."""
    for turn in exchange.turns[:1]:
        if turn.role == "system":
            turn.text = f"cch={zlib.crc32(exchange.turns[-1].text.encode()):08x};\n{turn.text}"


@fault("template")
def result_image_dropped(exchange: Exchange) -> None:
    """An image in a tool's result is left out of the prompt."""
    for turn in exchange.turns:
        if turn.role == "tool":
            turn.pictures = []


@fault("adapter", api="responses")
def responses_other_tools_refused(exchange: Exchange) -> None:
    """A tool that is not a function gets HTTP 400."""
    if any(tool["type"] != "function" for tool in exchange.untranslated.get("tools") or ()):
        raise RefusalError(400, "The type of a tool must be 'function'.")
