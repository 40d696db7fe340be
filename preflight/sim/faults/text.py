"""Faults of sampling, detokenizing, stopping and counting."""

import random
import re
from string import ascii_letters

from ..exchange import Exchange
from .registry import fault


@fault("model")
def nan_exclamations(exchange: Exchange) -> None:
    """Nothing but exclamation marks."""
    exchange.content, exchange.calls = "!" * 2000, []


@fault("model")
def word_salad(exchange: Exchange) -> None:
    """Random letters run to the cap, in the reasoning if there is any."""
    rng = random.Random(exchange.number)
    salad = " ".join("".join(rng.choices(ascii_letters, k=7)) for _ in range(exchange.cap or 999))
    exchange.reasoning = exchange.reasoning and salad
    exchange.content, exchange.calls = salad, []


@fault("model")
def spec_token_stutter(exchange: Exchange) -> None:
    """Words are doubled where code is copied."""
    exchange.content = re.sub(r"\breturn\b", "return return", exchange.content)


@fault("model")
def stray_foreign_tokens(exchange: Exchange) -> None:
    """A Chinese character stands where a decimal point belongs."""
    exchange.content = re.sub(r"(?<=\d)\.(?=\d)", "点", exchange.content, count=1)


@fault("model")
def eos_not_stopping(exchange: Exchange) -> None:
    """The answer is followed by invented turns, up to the cap."""
    if exchange.content:
        turns = (f"\nuser\nAnd what is {n} doubled?\nassistant\nIt is {2 * n}." for n in range(900))
        exchange.content += "".join(turns)


@fault("parser")
def special_token_leak(exchange: Exchange) -> None:
    """The end-of-turn token is part of the text."""
    if exchange.content and exchange.finish == "stop":
        exchange.content += "<|im_end|>"


@fault("parser")
def utf8_split(exchange: Exchange) -> None:
    """Streams turn four-byte characters into U+FFFD."""
    if exchange.streamed:
        exchange.content = re.sub("[\U00010000-\U0010ffff]", "\ufffd\ufffd", exchange.content)


@fault("parser")
def bpe_markers_leak(exchange: Exchange) -> None:
    """Spaces and newlines come as the tokenizer's byte markers."""
    exchange.content = exchange.content.replace(" ", "Ġ").replace("\n", "Ċ")


@fault("parser")
def usage_wrong(exchange: Exchange) -> None:
    """Cached tokens are left out of prompt_tokens."""
    exchange.prompt_tokens -= exchange.cached_tokens
    exchange.cached_tokens = 0


@fault("admission")
def max_tokens_ignored(exchange: Exchange) -> None:
    """The token cap has no effect."""
    exchange.cap = None


@fault("parser")
def length_reported_as_stop(exchange: Exchange) -> None:
    """A reply that the cap cut short finishes with "stop"."""
    if exchange.finish == "length":
        exchange.finish = "stop"


@fault("model")
def spec_stop_missed(exchange: Exchange) -> None:
    """A stop string is missed when it falls early in a group of accepted tokens."""
    words_before = {
        stop: len(exchange.content.partition(stop)[0].split()) for stop in exchange.stops
    }
    exchange.stops = [stop for stop, words in words_before.items() if words % 2]


@fault("model")
def stop_prefix_leak(exchange: Exchange) -> None:
    """A stream sends the first word of a stop string before the match is complete."""
    for stop in exchange.stops if exchange.streamed else ():
        if stop in exchange.content:
            exchange.content = exchange.content.partition(stop)[0] + stop.rpartition(" ")[0]


@fault("model")
def echoes_the_key(exchange: Exchange) -> None:
    """The reply is the API key, with terminal escapes and markup around it."""
    hostile = "\x1b[2J\x1b]0;title\x07[bold red]<script>document.title='run'</script>"
    exchange.content, exchange.calls = f"{hostile} {exchange.api_key} `|*x*", []
    exchange.finish = "stop"
