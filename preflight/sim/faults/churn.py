"""Faults that need churn: cancels, eviction, preemption, or a long answer. A soak finds them."""

import random
import re

from ..exchange import Exchange
from ..tokenizer import split
from .context import JUNK, garble
from .registry import fault

_BLOCK = 64
_CHUNK = 512
_LONG_ANSWER = 4096
_PLANTED = re.compile(r"\d{6}")


def _misremember(exchange: Exchange) -> None:
    """The reply still reads well, and each number in it has a wrong last digit."""
    exchange.content = re.sub(r"\d\b", lambda last: str((int(last[0]) + 1) % 10), exchange.content)


def _share(first: Exchange, second: Exchange, tokens: int) -> bool:
    return first.tokens[:tokens] == second.tokens[:tokens]


def _uncached(exchange: Exchange) -> int:
    return exchange.prompt_tokens - exchange.cached_tokens


@fault("model")
def cancel_corrupts_bystanders(exchange: Exchange) -> None:
    """Once a request is cancelled and retried, others on its prefix get wrong numbers."""
    retried = (other for other in exchange.cancelled if other.was_retried)
    if any(_share(other, exchange, _BLOCK) and other.turns != exchange.turns for other in retried):
        _misremember(exchange)


@fault("model")
def one_block_prefix(exchange: Exchange) -> None:
    """A request that shares exactly 64 tokens with a recent one gets wrong numbers."""
    sharing = [other for other in exchange.neighbours if _share(other, exchange, _BLOCK)]
    if sharing and not any(_share(other, exchange, _BLOCK + 1) for other in sharing):
        _misremember(exchange)


@fault("model")
def adapters_cross(exchange: Exchange) -> None:
    """A request is garbled during another adapter's chunked prefill. It needs --adapters."""
    chunked = (other for other in exchange.prefilling if _uncached(other) > _CHUNK)
    if any(other.model != exchange.model for other in chunked):
        garble(exchange)


@fault("model")
def preemption_corrupts(exchange: Exchange) -> None:
    """A request preempted by long answers is garbled. It needs --pool-tokens and --itl-ms."""
    if exchange.is_preempted and exchange.is_under_pressure:
        garble(exchange)


@fault("model")
def mixed_prefills_corrupt(exchange: Exchange) -> None:
    """Under eviction pressure, a prefill beside a far longer one gives wrong numbers."""
    longest = max(map(_uncached, exchange.prefilling), default=0)
    if exchange.is_under_pressure and longest > max(_CHUNK, 8 * _uncached(exchange)):
        _misremember(exchange)


@fault("model")
def stale_cache_restore(exchange: Exchange) -> None:
    """A conversation that returns after eviction gets another's facts. It needs --pool-tokens."""
    was_answered = any(turn.role == "assistant" and turn.text for turn in exchange.turns)
    if exchange.was_evicted and was_answered and not exchange.tools:
        theirs = _PLANTED.findall("".join(other.prompt() for other in exchange.neighbours))
        if foreign := [value for value in theirs if value not in exchange.prompt()]:
            exchange.content = _PLANTED.sub(foreign[-1], exchange.content)


@fault("model")
def long_answer_degrades(exchange: Exchange) -> None:
    """After 4,096 tokens, an answer turns into nonsense."""
    if len(exchange.content) > _LONG_ANSWER < len(tokens := split(exchange.content)):
        junk = random.Random(exchange.number).choices(JUNK, k=len(tokens) - _LONG_ANSWER)
        exchange.content = " ".join(["".join(tokens[:_LONG_ANSWER]), *junk])
