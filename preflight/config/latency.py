"""A tier's benchmark: the load to send, and the latency that it may have."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from . import units
from .fields import Settings, Size

MAX_ERROR_RISE = 0.01
MAX_ERROR_RATE = 0.1
_LARGEST_PROMPT = 16 * 1024 * 1024


@dataclass(frozen=True)
class SizeRange:
    low: int
    high: int
    weight: int


def size_ranges(spelled: str) -> list[SizeRange]:
    """Read "8k", "1k-32k", or a weighted mix such as "1k:9,32k-64k:1"."""
    try:
        parts = [str(units.size(spelled))]  # The comma of "32,768" divides nothing.
    except ValueError:
        parts = spelled.split(",")
    ranges = []
    for part in parts:
        sizes, _, weight = part.partition(":")
        low, _, high = sizes.partition("-")
        span = SizeRange(units.size(low), units.size(high or low), units.size(weight or 1))
        if not 1 <= span.low <= span.high <= _LARGEST_PROMPT or span.weight < 1:
            raise ValueError(f"{part!r} is not a size (8k), a range (1k-32k) or a share (8k:3)")
        ranges.append(span)
    return ranges


def _normalised(spelled: str) -> str:
    is_mix, parts = ":" in spelled or "," in spelled, []
    for span in size_ranges(spelled):
        sizes = f"{span.low}-{span.high}" if span.high > span.low else f"{span.low}"
        parts.append(f"{sizes}:{span.weight}" if is_mix else sizes)
    return ",".join(parts)


Limit = Annotated[float, Field(gt=0)] | None


class Load(Settings):
    concurrency: Annotated[Size, Field(le=16384)] = 4
    """Streams at once."""
    rate: float | None = Field(None, gt=0)
    """Requests a second in an open loop, in place of `concurrency`."""
    requests: Annotated[Size, Field(le=10_000_000)] = 80
    """The default is enough to give p95 an interval."""
    prompt_tokens: Annotated[str, BeforeValidator(str), AfterValidator(_normalised)] = "1024"
    """A size, a range such as `1k-32k`, or a mix such as `1k:9,32k:1`."""
    output_tokens: Annotated[Size, Field(le=1024 * 1024)] = 32
    """The length of each reply."""
    shared_prefix: float = Field(0, ge=0, lt=1)
    """The share of each prompt that all have in common."""


class Latency(Load):
    """A `[tiers.NAME.latency]` table."""

    ttft_p50_ms: Limit = None
    """A limit on the median time to the first token."""
    ttft_p95_ms: Limit = None
    """A limit on its 95th percentile."""
    itl_p50_ms: Limit = None
    """A limit on the median time between tokens."""
    itl_p90_ms: Limit = None
    """A limit on its 90th percentile."""
    stall_p95_ms: Limit = None
    """A limit on the 95th percentile of each request's longest gap."""

    @property
    def limits(self) -> dict[str, float]:
        """Return the limits that are set, by metric name."""
        given = self.model_dump(exclude=set(Load.model_fields), exclude_none=True)
        return {key.removesuffix("_ms"): limit for key, limit in given.items()}
