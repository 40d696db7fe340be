"""Decide which changes of a verdict are worth a line in the history, or a message."""

from datetime import timedelta

from ..evidence.document import now
from ..evidence.watch import WatchCause
from .state import Standing, Told

# A replica that loads its model has no verdict for minutes, and that is no news.
UNDECIDED_FOR = timedelta(minutes=10)
# If a fault comes back within the first, its next recovery must last for the second.
_RELAPSE_WITHIN, STEADY_FOR = timedelta(hours=1), timedelta(minutes=10)


def take_for_history(standing: Standing, causes: list[WatchCause]) -> bool:
    return _take(standing, standing.recorded, causes)


def take_for_message(standing: Standing, causes: list[WatchCause]) -> bool:
    """Leave out the brief recoveries of a fault that comes and goes."""
    is_brief = standing.verdict == "pass" and now() - standing.since < STEADY_FOR
    if is_brief and standing.announced.is_relapse:
        return False
    return _take(standing, standing.announced, causes)


def _take(standing: Standing, told: Told, causes: list[WatchCause]) -> bool:
    """Return whether this state is news, and note that it has been told."""
    verdict = standing.verdict
    codes = {cause.finding.code for cause in causes if cause.finding.verdict == verdict}
    # A gate may be slow, and has a deadline of its own.
    is_early = codes == {"gate-pending"} or now() - standing.since < UNDECIDED_FOR
    if verdict == "inconclusive" and is_early:
        return False
    is_known = not codes.isdisjoint(told.codes)
    if verdict != told.verdict:
        told.is_relapse = is_known and now() - told.at < _RELAPSE_WITHIN
        told.verdict, told.codes, told.at = verdict, sorted(codes) or told.codes, now()
        return True
    told.codes = sorted({*told.codes, *codes})
    # One fault may show under several codes by turns, so only a wholly new one is news.
    return verdict == "fail" and not is_known
