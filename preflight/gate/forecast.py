"""Say early when a run's deadline will not do."""

from collections.abc import Callable

import anyio

from ..config.units import spoken_duration
from ..wire.watchdog import Watchdog

_LOOK_EVERY_S = 0.25


async def foresee_deadline(watchdog: Watchdog, ends_at: float, tell: Callable[[str], None]) -> None:
    """Tells once. The run goes on, since a projection decides nothing."""
    earlier = 0.0
    while True:
        await anyio.sleep(_LOOK_EVERY_S)
        (least, likely), left = watchdog.forecast(), ends_at - anyio.current_time()
        # Only prompts that have just been sent still have all of their time ahead of them.
        if likely > max(earlier, left):
            speed = f"{watchdog.speed.prompt_tokens_a_second:,.0f} prompt tokens a second"
            need = f"an estimated {spoken_duration(least)} to {spoken_duration(likely)}"
            tell(
                f"the deadline {'will' if least > left else 'may'} not do: at the {speed} that "
                f"this serve has shown, its prompts need {need}, and {spoken_duration(left)} "
                "are left; raise --deadline, or lower needle_ctx"
            )
            return
        earlier = likely
