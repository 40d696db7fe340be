"""Faults of templates, long context, caches and batching."""

import random
import re

from .. import tokenizer
from ..exchange import Exchange, RefusalError
from .registry import fault

_WINDOW = 4096
JUNK = "the of ant ]( zur ing == wheel ; oder pre ,, Lake ment".split()  # noqa: SIM905


def _answer_with(exchange: Exchange, content: str) -> None:
    exchange.content, exchange.calls, exchange.finish = content, [], "stop"


def garble(exchange: Exchange) -> None:
    _answer_with(exchange, " ".join(random.Random(exchange.number).sample(JUNK, 12)))


@fault("admission")
def ctx_silent_truncation(exchange: Exchange) -> None:
    """A prompt over 4,096 tokens loses its start, and is answered."""
    if (excess := exchange.prompt_tokens - _WINDOW) > 0:
        longest = max(exchange.turns, key=lambda turn: len(turn.text))
        longest.text = "".join(tokenizer.split(longest.text)[excess:])
        exchange.prompt_tokens, exchange.cached_tokens = _WINDOW, 0


@fault("admission")
def ctx_split_across_slots(exchange: Exchange) -> None:
    """A request gets a quarter of the window that is advertised."""
    exchange.context //= 4


@fault("model")
def ctx_sliding_window(exchange: Exchange) -> None:
    """Beyond 8,192 tokens the answer is nonsense."""
    if exchange.prompt_tokens > 2 * _WINDOW:
        garble(exchange)


@fault("admission")
def ctx_rope_missing(exchange: Exchange) -> None:
    """What lies more than 60,000 characters back is forgotten, though it is counted."""
    for turn in exchange.turns:
        turn.text = turn.text[-60_000:]


@fault("model")
def ctx_multi_pass_prefill(exchange: Exchange) -> None:
    """A prompt that needs a second forward pass gets one character, repeated."""
    if exchange.prompt_tokens > _WINDOW // 2:
        _answer_with(exchange, "G" * 2000)


@fault("model")
def cache_hit_garbage(exchange: Exchange) -> None:
    """An answer on a cached prefix is nonsense."""
    if exchange.cached_tokens > 1000:
        garble(exchange)


@fault("admission")
def cache_silently_off(exchange: Exchange) -> None:
    """The prefix cache never hits."""
    exchange.cached_tokens = 0


@fault("model")
def cross_request_leak(exchange: Exchange) -> None:
    """Every fifth reply holds the number from the request before it."""
    earlier = exchange.neighbours[-1].turns[-1].text if exchange.neighbours else ""
    if exchange.number % 5 == 0 and (theirs := re.findall(r"\d{6}", earlier)):
        exchange.content = re.sub(r"\d{6}", theirs[0], exchange.content)
        for call in exchange.calls:
            call.arguments = dict.fromkeys(call.arguments, theirs[0])


@fault("model")
def batch_only_garbage(exchange: Exchange) -> None:
    """The third to the eighth request of a batch get nonsense. It needs --ttft-ms to show."""
    if 3 <= exchange.batch <= 8:
        garble(exchange)


@fault("template")
def system_dropped_with_tools(exchange: Exchange) -> None:
    """The tools take the place of the system message."""
    if exchange.tools:
        exchange.turns = [turn for turn in exchange.turns if turn.role != "system"]


@fault("template")
def history_dropped(exchange: Exchange) -> None:
    """Only the system message and the last turn reach the model."""
    earlier = [turn for turn in exchange.turns[:-1] if turn.role == "system"]
    exchange.turns = earlier + exchange.turns[-1:]


@fault("model")
def template_missing(exchange: Exchange) -> None:
    """There is no chat template, so the model continues the text."""
    exchange.prompt_tokens = sum(len(tokenizer.split(turn.text)) for turn in exchange.turns)
    exchange.cached_tokens = 0
    _answer_with(
        exchange, " I asked this last week and nobody has written back. Thanks in advance."
    )


@fault("admission")
def error_inside_200(exchange: Exchange) -> None:
    """A stream over the limit gets HTTP 200, and then the error as an event."""
    if exchange.streamed and exchange.prompt_tokens >= exchange.context:
        exchange.events = [RefusalError(400, "The input is too long.").body, "data: [DONE]\n\n"]
