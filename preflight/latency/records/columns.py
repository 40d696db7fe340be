"""Request records as columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...evidence.latency import Record
from ..statistics import Floats

COLUMNS = (
    *("start", "failed", "ttft_ms", "itl_ms", "stall_ms"),
    *("prompt_tokens", "cached_tokens", "output_tokens", "queue_depth"),
)
# Smaller starts count from a boot or from the first request, and tell no date.
_EARLIEST_EPOCH_S = 1e9


@dataclass(frozen=True)
class Records:
    """The requests are in the order of their start, and NaN means unknown."""

    start: Floats
    failed: Floats
    ttft_ms: Floats
    itl_ms: Floats
    stall_ms: Floats
    prompt_tokens: Floats
    cached_tokens: Floats
    output_tokens: Floats
    queue_depth: Floats
    # A file with no start times may give the whole run's length and date instead.
    seconds: float | None = None
    dated: float | None = None
    # This is set if the dates can be read both as day/month and as month/day.
    doubt: str | None = None
    # A benchmark kept this many requests in flight, if it sent them at no set rate.
    concurrency: int | None = None
    logs_failures: bool = True

    @classmethod
    def of(cls, records: Iterable[Record]) -> Self:
        rows = (
            (
                *(record.start, record.status != "ok", record.ttft_ms, record.itl_ms),
                max(record.gaps_ms, default=None),
                *(record.prompt_tokens, record.cached_tokens, record.output_tokens, None),
            )
            for record in records
        )
        table = np.fromiter(rows, dtype=np.dtype((float, len(COLUMNS))))
        return cls(*table[np.argsort(table[:, 0], kind="stable")].T)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns: list[Any] = [np.concatenate([getattr(p, name) for p in parts]) for name in COLUMNS]
        return cls(*columns)

    def __len__(self) -> int:
        return len(self.start)

    def where(self, chosen: NDArray[Any] | slice) -> Self:
        return replace(self, **{name: getattr(self, name)[chosen] for name in COLUMNS})

    def after(self, seconds: float) -> Self:
        """Drop the requests of the first `seconds`."""
        if not seconds or not len(self):
            return self
        return self.where(slice(int(self.start.searchsorted(self.start[0] + seconds)), None))

    @property
    def has_starts(self) -> bool:
        return not np.isnan(self.start).any()

    @property
    def why_no_starts(self) -> str:
        return self.doubt or "it has no start times"

    @property
    def request_rate(self) -> float | None:
        if not self.has_starts:
            return len(self) / self.seconds if self.seconds else None
        span = float(self.start[-1] - self.start[0]) if len(self) else 0
        return (len(self) - 1) / span if span else None

    @property
    def at_once(self) -> int | None:
        """Return the size of a load whose start times show only how fast it could be sent."""
        if self.concurrency or not len(ttfts := self.known("ttft_ms")):
            return self.concurrency
        span_ms = (self.start[-1] - self.start[0]) * 1000
        return len(self) if 0 < span_ms < np.median(ttfts) else None

    @property
    def measured_at(self) -> float | None:
        """Return when the newest tenth began, so that one new row can't make an old file new."""
        newest = float(self.start[len(self) * 9 // 10]) if len(self) and not self.doubt else 0
        return newest if _EARLIEST_EPOCH_S < newest < 100 * _EARLIEST_EPOCH_S else self.dated

    @property
    def has_output(self) -> bool:
        """Return False for embeddings and rerank, whose whole time is their TTFT."""
        counts = self.known("output_tokens")
        return not len(counts) or bool(counts.any() or self.has("itl_ms").any())

    @property
    def errors(self) -> int:
        return int(self.failed.sum())

    @property
    def uncached_tokens(self) -> Floats:
        return np.maximum(self.prompt_tokens - self.cached_tokens, 0)

    def has(self, column: str) -> NDArray[np.bool_]:
        """Select the requests that succeeded and have this figure."""
        return np.asarray((self.failed == 0) & ~np.isnan(getattr(self, column)))

    def known(self, column: str) -> Floats:
        return np.asarray(getattr(self, column)[self.has(column)], dtype=float)
