"""Find records that can't vouch for a canary, however well their figures compare."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...evidence.codes import finding
from ...evidence.document import Finding
from ..records import Records
from ..statistics import RESOLUTION_MS, Floats
from .rule import FEWEST_REQUESTS

# A wrong unit is a factor of 1,000, so this sees one behind a slow-down of up to 50.
_LARGEST_RATIO = 20
_LARGEST_UNTIMED_SHARE = 0.5
_NOTABLE_SHARE = 0.05
_LARGEST_REPEATED_SHARE = 0.3
SHORTER = 0.5
# For a quantile of the control's lengths, the share under half of it may rise by this much.
_NOTABLE_SHORT_SHARES = {0.5: 0.1, 0.1: 0.03}
_STANDARD_ERRORS = 3


def doubts_about_files(control: Records, canary: Records) -> Iterator[Finding]:
    """Check files that we did not measure, which may have been logged or exported wrongly."""
    arms = {"control": control, "canary": canary}
    for column in ("ttft_ms", "itl_ms"):
        yield from _units(column, arms)
        yield from _untimed(column, arms)
    yield from _repeats(arms)


def shorter_replies(control: Records, canary: Records) -> Iterator[Finding]:
    """Report replies that stop early, which are quick and leave the serve less to do."""
    ours, theirs = control.known("output_tokens"), canary.known("output_tokens")
    if min(len(ours), len(theirs)) < FEWEST_REQUESTS:
        return
    for quantile, notable in _NOTABLE_SHORT_SHARES.items():
        edge = np.quantile(ours, quantile) * SHORTER
        before, after = float(np.mean(ours <= edge)), float(np.mean(theirs <= edge))
        if after - before > max(notable, _chance(before, len(ours), after, len(theirs))):
            medians = f"{np.median(ours):,.0f} tokens to {np.median(theirs):,.0f}"
            shares = f"those of {edge:,.0f} or fewer from {before:.0%} to {after:.0%}"
            yield finding("replies-shorter", f"the median reply went from {medians}, and {shares}")
            return


def _units(column: str, arms: dict[str, Records]) -> Iterator[Finding]:
    timed = {name: _decoded(arm, column) for name, arm in arms.items()}
    if not all(map(len, timed.values())):
        return
    ours, theirs = (float(np.median(values)) for values in timed.values())
    lower, higher = sorted([ours, theirs])
    seen = f"the median {column} is {ours:,.4g} in the control and {theirs:,.4g} in the canary"
    if lower < RESOLUTION_MS:
        yield finding("timings-implausible", f"{seen}: no serve is that quick")
    elif higher > lower * _LARGEST_RATIO:
        yield finding("timings-implausible", f"{seen}: one may be in seconds or microseconds")
    elif min(map(len, timed.values())) >= FEWEST_REQUESTS:
        floor = np.quantile(timed["control"], 0.01) / _LARGEST_RATIO
        if (share := np.mean((timed["canary"] > 0) & (timed["canary"] < floor))) > _NOTABLE_SHARE:
            tiny = f"{share:.0%} of the canary's {column} are under {floor:,.4g}"
            yield finding("timings-implausible", f"{tiny}: those rows may be in seconds")


def _untimed(column: str, arms: dict[str, Records]) -> Iterator[Finding]:
    """Report rows without a time. Some loggers write zero for a time that they did not take."""
    due = [int(_is_due(arm, column).sum()) for arm in arms.values()]
    if not all(due):
        return
    ours, theirs = (
        1 - float((_decoded(arm, column) > 0).sum()) / count
        for arm, count in zip(arms.values(), due, strict=True)
    )
    if max(ours, theirs) > _NOTABLE_SHARE:
        differ = abs(theirs - ours) > max(_NOTABLE_SHARE, _chance(ours, due[0], theirs, due[1]))
        matters = differ or max(ours, theirs) > _LARGEST_UNTIMED_SHARE
        seen = f"ok rows with no {column}: {ours:.0%} in the control, {theirs:.0%} in the canary"
        yield finding("records-untimed", seen, effect="inconclusive" if matters else "warns")


def _is_due(arm: Records, column: str) -> NDArray[np.bool_]:
    """Select the rows that should have this time. A reply of one token has no ITL."""
    return np.asarray((arm.failed == 0) & ~((column == "itl_ms") & (arm.output_tokens <= 1)))


def _decoded(arm: Records, column: str) -> Floats:
    return np.asarray(getattr(arm, column)[_is_due(arm, column) & arm.has(column)])


def _repeats(arms: dict[str, Records]) -> Iterator[Finding]:
    """Report copied rows, which narrow an interval but add nothing to what is known."""
    distinct = {}
    for name, arm in arms.items():
        timed = arm.has("ttft_ms")
        if (count := int(timed.sum())) < FEWEST_REQUESTS:
            return
        timings = len(_distinct(_hashes(arm, "ttft_ms", "itl_ms")[timed]))
        distinct[name] = _distinct(_hashes(arm, "start", "ttft_ms", "itl_ms")[timed])
        # Whole milliseconds may repeat by themselves, and so may any row that has no start.
        if timings < count / 3 and (arm.ttft_ms[timed] % 1).any() and _come_in_pairs(arm, timings):
            yield finding("records-repeated", f"the {name}'s {count:,} rows hold {timings} timings")
        elif arm.has_starts and len(distinct[name]) < count * (1 - _LARGEST_REPEATED_SHARE):
            seen = f"only {len(distinct[name]):,} of the {name}'s {count:,} rows differ"
            yield finding("records-repeated", seen)
    control, canary = arms.values()
    shared = len(np.intersect1d(distinct["control"], distinct["canary"], assume_unique=True))
    overlap = shared / min(map(len, distinct.values())) if control.has_starts else 0
    if len(control) == len(canary) and len(np.unique(control.ttft_ms[:1000])) >= FEWEST_REQUESTS:
        # Row by row, for a copy that was moved in time, or rounded.
        rounding = 0.5 if np.std(control.known("ttft_ms")) > 5 else 0
        same = np.abs(control.ttft_ms - canary.ttft_ms) <= rounding
        overlap = max(overlap, float(np.mean(same[control.has("ttft_ms")])))
    if overlap > _LARGEST_REPEATED_SHARE:
        yield finding(
            "records-repeated", f"{overlap:.0%} of one arm's records are in the other too"
        )


def _come_in_pairs(arm: Records, timings: int) -> bool:
    """Coarse times repeat too, but then a TTFT comes with many ITLs, and not just its own."""
    counts = [len(np.unique(arm.known(column))) for column in ("ttft_ms", "itl_ms")]
    return timings < FEWEST_REQUESTS or min(counts) > timings / 2


def _hashes(arm: Records, *columns: str) -> NDArray[np.uint64]:
    hashed = np.zeros(len(arm), dtype=np.uint64)
    for column in columns:
        hashed ^= np.nan_to_num(getattr(arm, column), nan=-1).view(np.uint64)
        hashed *= np.uint64(0x9E3779B97F4A7C15)
        hashed ^= hashed >> np.uint64(32)
    return hashed


def _distinct(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """np.unique takes far longer on millions of values that all differ."""
    ordered = np.sort(hashes)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def _chance(one: float, of_one: int, other: float, of_other: int) -> float:
    """Return how far two shares may lie apart by chance alone."""
    return _STANDARD_ERRORS * math.sqrt(one * (1 - one) / of_one + other * (1 - other) / of_other)
