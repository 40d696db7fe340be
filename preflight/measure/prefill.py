"""Time one prefill, so that the watchdog knows how long a longer one may take."""

import random
import secrets
from collections.abc import Awaitable, Callable

from ..wire.reply import Reply
from ..wire.shapes import Json
from ..wire.target import Target
from .plant import Filler

_MOST_TOKENS = 1024
# The first reply says enough about prompts of up to eight times this.
_FEWEST_TOKENS = 256
_SHARE = 8
_CHARACTERS_A_TOKEN = 4.5


async def time_prefill(
    target: Target, longest: int, send: Callable[[Json], Awaitable[Reply]]
) -> None:
    """`longest` is the prompt to come. The prose is unseeded, so that no cache holds it."""
    speed = target.watchdog.speed
    tokens = min(_MOST_TOKENS, min(longest, target.identity.context_limit or longest) // _SHARE)
    if tokens > max(_FEWEST_TOKENS, 2 * speed.timed_tokens):
        prose = Filler(random.Random(secrets.randbits(64))).take(int(tokens * _CHARACTERS_A_TOKEN))
        speed.note_prefill(await send(target.greeting(prose, max_tokens=1)))
