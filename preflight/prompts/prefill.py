"""Time one prefill, to estimate longer ones and whether they fit within the deadline."""

import random
import secrets

from ..config.units import spoken_duration
from ..send.sender import Sender
from ..send.speed import CHARACTERS_A_TOKEN, FEWEST_TIMED, Speed
from .plant import Filler

_MOST_TOKENS = 1024
# The first reply says enough about prompts of up to eight times this.
_FEWEST_TOKENS = 256
_SHARE = 8


async def time_prefill(sender: Sender, longest: int) -> None:
    """Time a prefill of unseeded prose, which no cache holds. `longest` is the prompt to come."""
    target = sender.target
    watchdog, speed = target.watchdog, target.watchdog.speed
    tokens = min(_MOST_TOKENS, min(longest, target.identity.context_limit or longest) // _SHARE)
    if tokens > max(_FEWEST_TOKENS, 2 * speed.timed_tokens):
        prose = Filler(random.Random(secrets.randbits(64))).take(int(tokens * CHARACTERS_A_TOKEN))
        watchdog.is_timing = True
        try:
            reply = await sender.ask(target.short_request(prose, max_tokens=1), "speed")
        finally:
            watchdog.is_timing = False
        speed.note_prefill(reply, reply.seconds)


def forecast(speed: Speed, prompts: list[int], seconds_left: float) -> str | None:
    """Return why the deadline may be too short for these prompts. This never decides a verdict."""
    if speed.timed_tokens < FEWEST_TIMED:
        return None
    least, most = sorted([sum(prompts) / speed.prompt_tokens_a_second, speed.prefill_s(prompts)])
    if most <= seconds_left:
        return None
    return (
        f"the deadline {'will' if least > seconds_left else 'may'} not do: at the "
        f"{speed.prompt_tokens_a_second:,.0f} prompt tokens a second that this serve has shown, "
        f"its prompts need an estimated {spoken_duration(least)} to {spoken_duration(most)}, and "
        f"{spoken_duration(seconds_left)} are left; raise --deadline, or ask for less"
    )
