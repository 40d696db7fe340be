"""Find what differs between two arms, apart from the serve."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from ...evidence.codes import finding
from ...evidence.document import Finding
from ...evidence.latency import Confound
from ..records import Records

_NOTABLE_RATIO = 1.15
_NOTABLE_HIT_RATE = 0.05
_NOTABLE_QUEUE = 1


@dataclass(frozen=True)
class Conditions:
    request_rate: float | None
    cache_hit_rate: float | None
    uncached_tokens: float | None
    queue_depth: float | None


def conditions_of(records: Records) -> Conditions:
    told, queue = records.has("uncached_tokens"), records.queue_depth
    prompts = float(records.prompt_tokens.sum(where=told))
    return Conditions(
        request_rate=None if records.at_once else records.request_rate,
        cache_hit_rate=float(records.cached_tokens.sum(where=told)) / prompts if prompts else None,
        uncached_tokens=float(records.uncached_tokens.mean(where=told)) if prompts else None,
        queue_depth=None if np.isnan(queue).all() else float(np.nanmean(queue)),
    )


def bursts_differ(control: Records, canary: Records) -> Iterator[Finding]:
    """A load that was sent at no set rate is compared by how many requests it had in flight."""
    if _differs("at_once", control.at_once or 0, canary.at_once or 0):
        ours, theirs = (
            f"{arm.at_once:,} at once" if arm.at_once else "over time" for arm in (control, canary)
        )
        seen = f"the control's requests were sent {ours}, and the canary's {theirs}"
        yield finding("confound-differs", seen)


def confounds(control: Conditions, canary: Conditions) -> list[Confound]:
    rows = []
    for name in (field.name for field in fields(Conditions)):
        ours, theirs = getattr(control, name), getattr(canary, name)
        known = ours is not None and theirs is not None
        ratio = theirs / ours if known and ours else None
        flagged = known and _differs(name, ours, theirs)
        rows.append(Confound(name=name, control=ours, canary=theirs, ratio=ratio, flagged=flagged))
    return rows


def _differs(name: str, ours: float, theirs: float) -> bool:
    if name == "cache_hit_rate":
        return abs(theirs - ours) > _NOTABLE_HIT_RATE
    if name == "queue_depth" and abs(theirs - ours) < _NOTABLE_QUEUE:
        return False
    return max(ours, theirs) > min(ours, theirs) * _NOTABLE_RATIO


def warnings_about(rows: list[Confound]) -> Iterator[Finding]:
    for row in (row for row in rows if row.flagged):
        change = (row.ratio or 1) - 1
        by = f"{abs(change):.0%} {'more' if change > 0 else 'fewer'}"
        said = {
            "request_rate": f"the canary drew {by} requests a second",
            "uncached_tokens": f"the canary drew {by} uncached tokens a request",
            "cache_hit_rate": f"the cache hit rate went from {row.control:.0%} to {row.canary:.0%}",
            "queue_depth": f"the queue depth went from {row.control:.1f} to {row.canary:.1f}",
        }
        yield finding("confound-differs", said[row.name])
