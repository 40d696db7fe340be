"""Faults that only some forms of a request set off."""

import unicodedata

from ..exchange import Exchange, RefusalError
from .registry import fault
from .tools import tool_markup_leak


@fault("parser")
def text_after_call_lost(exchange: Exchange) -> None:
    """A stream loses what the model says after a finished call."""
    if exchange.streamed and exchange.calls:
        exchange.content = ""


@fault("template")
def history_calls_dropped(exchange: Exchange) -> None:
    """Earlier tool calls are left out of the prompt."""
    for turn in exchange.turns:
        turn.calls = ""


@fault("template")
def reasoning_content_dropped(exchange: Exchange) -> None:
    """An earlier turn's reasoning is read under one name, and not under `reasoning_content`."""
    for turn in exchange.turns:
        turn.reasoning.pop("reasoning_content", None)


@fault("template")
def second_system_dropped(exchange: Exchange) -> None:
    """Only the first system message reaches the model."""
    later = [id(turn) for turn in exchange.turns if turn.role == "system"][1:]
    exchange.turns = [turn for turn in exchange.turns if id(turn) not in later]


@fault("model")
def hyphen_name_leaks(exchange: Exchange) -> None:
    """Unstreamed, a call of a tool with a hyphen in its name comes back as markup."""
    if not exchange.streamed and any("-" in call.name for call in exchange.calls):
        tool_markup_leak(exchange)


@fault("template")
def json_object_ignored(exchange: Exchange) -> None:
    """A response_format of type json_object has no effect."""
    if exchange.schema == {"type": "object"}:
        exchange.schema = None


@fault("template")
def logprobs_dropped(exchange: Exchange) -> None:
    """Logprobs are accepted, and none come back."""
    exchange.sampling.logprobs = False


@fault("template")
def always_greedy(exchange: Exchange) -> None:
    """Every temperature acts as 0."""
    exchange.sampling.temperature = 0


@fault("model")
def sampled_answers_garbled(exchange: Exchange) -> None:
    """Above temperature 0, every digit of an answer comes out as a letter."""
    if exchange.sampling.temperature > 0:
        exchange.content = exchange.content.translate(str.maketrans("0123456789", "qwrtzpsdfg"))


@fault("template")
def penalty_ignored(exchange: Exchange) -> None:
    """frequency_penalty has no effect."""
    exchange.sampling.frequency_penalty = 0


@fault("template")
def top_k_ignored(exchange: Exchange) -> None:
    """top_k has no effect."""
    exchange.sampling.top_k = 0


@fault("model")
def stuck_after_prompt(exchange: Exchange) -> None:
    """After a prompt with code in it, every request runs to its cap."""
    exchange.poisoned = any(neighbour.poisoned for neighbour in exchange.neighbours)
    if exchange.poisoned:
        exchange.content += "".join(f" and then {count}" for count in range(exchange.cap or 2000))
    exchange.poisoned |= any("def " in turn.text for turn in exchange.turns)


@fault("parser")
def combining_marks_lost(exchange: Exchange) -> None:
    """Combining marks are lost from the text."""
    exchange.content = "".join(c for c in exchange.content if unicodedata.category(c) != "Mn")


@fault("parser")
def second_call_dropped(exchange: Exchange) -> None:
    """The second of two calls is lost, streamed or not."""
    del exchange.calls[1:]


@fault("model", harmless=True)
def speaks_beside_calls(exchange: Exchange) -> None:
    """The model says a few words with every call that it chooses to make."""
    if exchange.calls and exchange.choice == "auto" and (exchange.cap or 99) > 64:
        exchange.content = exchange.content or "One moment."


@fault("template", harmless=True)
def refuses_what_it_lacks(exchange: Exchange) -> None:
    """`n`, developer messages, and logprobs in a stream with tools get HTTP 400."""
    sampling, roles = exchange.sampling, {turn.role for turn in exchange.turns}
    together = sampling.logprobs and exchange.streamed and exchange.tools
    if sampling.n > 1 or "developer" in roles or together:
        raise RefusalError(400, "That is not supported.")


@fault("template", harmless=True)
def no_place_for_reasoning(exchange: Exchange) -> None:
    """The template of a model that does not think leaves earlier reasoning out."""
    for turn in () if exchange.thinks else exchange.turns:
        turn.reasoning = {}
