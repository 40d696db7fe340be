"""Run the nights of all tiers."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from ..evidence.document import Verdict, worst
from ..evidence.lifecycle import lifecycle
from ..evidence.nightly import Nightly
from ..send.tasks import gather
from .groups import groups_of
from .night import TierNight

_log = logging.getLogger(__name__)


async def run_nights(
    nights: list[TierNight], summary: Nightly, tell: Callable[[str], None]
) -> None:
    """Run all gates before any benchmark, since a route check may reach any routed serve."""
    by_name = {night.tier.name: night for night in nights}
    groups = [
        [by_name[tier.name] for tier in group] for group in groups_of([n.tier for n in nights])
    ]
    for group in groups:
        _log.debug("these take turns: %s", ", ".join(night.tier.name for night in group))

    def tell_of(name: str, text: str) -> None:
        tell(f"{name}: {text}")

    async def in_turn(group: list[TierNight], part: Callable[..., Awaitable[None]]) -> None:
        for night in group:
            await part(night, partial(tell_of, night.tier.name))

    def conclude() -> Verdict:
        summary.tiers = [night.conclude() for night in nights]
        return worst(night.verdict for night in summary.tiers)

    with lifecycle(summary, None, conclude):
        for part in (TierNight.gate, TierNight.time):
            await gather(in_turn(group, part) for group in groups)
