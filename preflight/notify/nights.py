"""Announce a night that differs from the last one that was announced."""

from contextlib import suppress

from ..config.secrets import digest
from ..evidence.files import write_atomic
from ..evidence.nightly import Night
from ..evidence.privacy import without_prompts
from ..evidence.store import Store
from ..evidence.watch import WatchCause
from ..report.formats import Report
from .message import message
from .webhook import Webhook

_TRIES = 3
_ANNOUNCED = ".announced"
_PASSING = "pass"


async def announce_night(night: Night, report: Report, store: Store, webhook: Webhook) -> None:
    """Send a message unless the last one still holds. One that is lost is sent the next night."""
    night, path = without_prompts(night), store.root / night.tier / _ANNOUNCED
    replay = report.replay_command(night) or None
    causes = [WatchCause(**dict(cause), replay=replay) for cause in night.causes]
    causes += (WatchCause(finding=f, checks=[]) for f in night.findings if f.verdict != "pass")
    for cause in causes:
        cause.replicas = cause.replicas or [night.base_url]
    faults = sorted((cause.finding.code, sorted(cause.replicas)) for cause in causes)
    state, announced = _PASSING if night.passed else digest([night.verdict, faults]), _PASSING
    with suppress(OSError, ValueError):
        announced = path.read_text()
    if state == announced:
        return
    summary = "It passes again." if night.passed else ""
    if await webhook.deliver(
        message("nightly", night.tier, night.verdict, summary, causes), _TRIES
    ):
        with suppress(OSError):
            write_atomic(path, state.encode())
