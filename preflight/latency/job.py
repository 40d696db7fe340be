"""Helpers of the measuring commands: connecting to an idle serve, and keeping a deadline."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import anyio

from ..config.tier import Tier
from ..errors import UsageError, innermost
from ..evidence.codes import advise, depth_of, finding
from ..evidence.document import Finding, Verdict, verdict_of
from ..evidence.latency import Measurement, ServeMeasurement
from ..evidence.lifecycle import lifecycle
from ..evidence.store import Store
from ..prompts.prefill import forecast
from ..send.apis import api_in_place_of_chat
from ..send.connect import discover, identify
from ..send.pacing import other_traffic
from ..send.target import Target
from ..wire.unreachable import UnreachableError, out_of_time


async def connect_idle(tier: Tier, *, allow_busy: bool) -> Target:
    target = await discover(tier)
    if not (allow_busy or tier.allow_busy) and (sign := await other_traffic(target.activity)):
        raise UsageError(
            f"{tier.base_url} is busy: {sign}. This load would slow its users; "
            "pass `allow_busy` to send it anyway"
        )
    if tier.api_is_a_guess and (api := await api_in_place_of_chat(target)):
        target = target.over(api)
    await identify(target)
    return target


def note_serve(result: ServeMeasurement, target: Target) -> list[Finding]:
    """Record the serve's identity in the result, and return any warning about it."""
    result.model, result.serve, result.simulated = target.model, target.identity, target.simulated
    wrong = target.wrong_name
    return [finding(*wrong, engine=target.engine.name, effect="warns")] if wrong else []


def tell_of_deadline(target: Target, prompts: list[int], tell: Callable[[str], None]) -> None:
    left = anyio.current_effective_deadline() - anyio.current_time()
    if warning := forecast(target.watchdog.speed, prompts, left):
        tell(warning)


@contextmanager
def time_limit(deadline: float, findings: list[Finding]) -> Iterator[None]:
    """End the block after `deadline` seconds, and then add a finding that says so."""
    with anyio.move_on_after(deadline) as scope:
        yield
    if scope.cancelled_caught:
        findings.append(finding(*out_of_time(deadline)))


@contextmanager
def measuring(
    result: Measurement, store: Store | None, deadline: float, given: Collection[str]
) -> Iterator[None]:
    """Run a measurement's lifecycle. A deadline or an unreachable serve becomes a finding."""
    cut_short = [finding("interrupted", "the measurement was interrupted")]

    def conclude() -> Verdict:
        result.findings = sorted([*cut_short, *result.findings], key=depth_of)
        advise(result.findings, given)
        return verdict_of(result.findings)

    with lifecycle(result, store, conclude):
        try:
            late: list[Finding] = []
            with time_limit(deadline, late):
                yield
            cut_short = late
        except Exception as error:
            if not isinstance(cause := innermost(error), UnreachableError):
                raise
            cut_short = [cause.finding(given)]
