"""Faults that only some forms of a request set off."""

import json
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
    """Unstreamed and unforced, a call of a tool with a hyphen in its name comes back as markup."""
    is_parsed_whole = not exchange.streamed and exchange.choice == "auto"
    if is_parsed_whole and any("-" in call.name for call in exchange.calls):
        tool_markup_leak(exchange)


@fault("model", needs_thinking=True)
def call_leaks_without_thinking(exchange: Exchange) -> None:
    """With a system message and thinking turned off, a call comes back as JSON text."""
    has_system = any(turn.role == "system" for turn in exchange.turns)
    if exchange.calls and has_system and exchange.switch is False:
        calls = ({"name": call.name, "arguments": call.arguments} for call in exchange.calls)
        exchange.content = "\n".join(map(json.dumps, calls))
        exchange.calls, exchange.finish = [], "stop"


@fault("model", needs_thinking=True)
def schema_loops_with_thinking(exchange: Exchange) -> None:
    """With thinking and a json_schema, there is no reasoning, and the JSON loops."""
    if exchange.thinks and exchange.content and (exchange.schema or {}).get("properties"):
        exchange.reasoning, exchange.thought_from = "", []
        exchange.content = exchange.content.partition(":")[0] + ': "' + "let me see, " * 3000


@fault("wire")
def cached_prompt_empty(exchange: Exchange) -> None:
    """A prompt that is wholly cached gets HTTP 200 and no tokens."""
    if exchange.is_repeat and exchange.streamed:
        exchange.events = [": keep-alive\n\n"]
    elif exchange.is_repeat:
        exchange.whole["choices"][0] |= {"message": {"role": "assistant"}, "finish_reason": "stop"}
        exchange.whole["usage"] |= {"completion_tokens": 0, "total_tokens": exchange.prompt_tokens}


@fault("model")
def forced_call_tag_residue(exchange: Exchange) -> None:
    """Under tool_choice "required", every string argument ends in a piece of its closing tag."""
    for call in exchange.calls if exchange.choice == "required" else ():
        for name, value in call.arguments.items():
            if isinstance(value, str):
                call.arguments[name] = f"{value}\n</parameter"


@fault("model")
def value_cut_at_delimiter(exchange: Exchange) -> None:
    """An argument that contains the parser's own closing tag is cut there."""
    for call in exchange.calls:
        for name, value in call.arguments.items():
            if isinstance(value, str):
                call.arguments[name] = value.partition("</parameter>")[0]


@fault("template")
def tool_result_mojibake(exchange: Exchange) -> None:
    """The UTF-8 of a tool's result is read as Latin-1."""
    for turn in exchange.turns:
        if turn.role == "tool":
            turn.text = turn.text.encode(errors="replace").decode("latin-1")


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
