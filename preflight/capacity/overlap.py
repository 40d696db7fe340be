"""Decide whether sessions ran at once, or only queued."""

from collections.abc import Sequence
from itertools import accumulate

from ..wire.reply import Reply

# Replies this brief could have followed one another by chance.
_BRIEF_S = 0.02
# In this time, a gauge is read often enough to count every request that has reached its serve.
_LONG_S = 1


def decoding_at_once(replies: Sequence[Reply]) -> int:
    """Return the most replies that were between their first and last token at one moment."""
    spans = [(times[0], times[-1]) for reply in replies if (times := reply.delta_times)]
    steps = sorted([(first, 1) for first, _ in spans] + [(last, -1) for _, last in spans])
    return max([min(1, len(spans)), *accumulate(step for _, step in steps)])


def ended_in_one_wave(replies: Sequence[Reply]) -> bool:
    """Return whether replies ended together. Queued ones would end a request's time apart."""
    quickest = min(reply.seconds for reply in replies)
    ends = [reply.ended_at for reply in replies]
    return quickest > _BRIEF_S and max(ends) - min(ends) < quickest / 2


def were_long_in_flight(replies: Sequence[Reply]) -> bool:
    """Return whether all were in flight together for so long that a gauge could not miss it."""
    ends, starts = [reply.ended_at for reply in replies], [reply.sent_at for reply in replies]
    return bool(replies) and min(ends) - max(starts) > _LONG_S


def took_time(replies: Sequence[Reply]) -> bool:
    """Return whether the replies took long enough for any overlap to be seen."""
    spans = [times[-1] - times[0] for reply in replies if (times := reply.delta_times)]
    return min(spans, default=0) > _BRIEF_S
