"""Request records as columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...evidence.latency import Record
from ..statistics import Floats


class Row(NamedTuple):
    start: float | None
    failed: bool
    ttft_ms: float | None
    itl_ms: float | None
    stall_ms: float | None
    prompt_tokens: float | None
    cached_tokens: float | None
    output_tokens: float | None
    queue_depth: float | None = None


@dataclass(frozen=True)
class Records:
    """In the order of their start. NaN means unknown."""

    start: Floats
    failed: Floats
    ttft_ms: Floats
    itl_ms: Floats
    stall_ms: Floats
    prompt_tokens: Floats
    cached_tokens: Floats
    output_tokens: Floats
    queue_depth: Floats

    @classmethod
    def of_rows(cls, rows: Iterable[Row]) -> Self:
        table = np.fromiter(rows, dtype=np.dtype((float, len(Row._fields))))
        return cls(*table[np.argsort(table[:, 0], kind="stable")].T)

    @classmethod
    def of(cls, records: Iterable[Record]) -> Self:
        return cls.of_rows(
            Row(
                each.start,
                each.status != "ok",
                each.ttft_ms,
                each.itl_ms,
                max(each.gaps_ms, default=None),
                each.prompt_tokens,
                each.cached_tokens,
                each.output_tokens,
            )
            for each in records
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.start)

    def where(self, chosen: NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def after(self, seconds: float) -> Self:
        """Without the requests of the first `seconds`."""
        return self.where(self.start >= self.start[0] + seconds) if seconds and len(self) else self

    @property
    def errors(self) -> int:
        return int(self.failed.sum())

    @property
    def uncached_tokens(self) -> Floats:
        return np.maximum(self.prompt_tokens - self.cached_tokens, 0)

    def has(self, column: str) -> NDArray[np.bool_]:
        """Which requests succeeded and have this figure."""
        return np.asarray((self.failed == 0) & ~np.isnan(getattr(self, column)))

    def known(self, column: str) -> Floats:
        return np.asarray(getattr(self, column)[self.has(column)], dtype=float)
