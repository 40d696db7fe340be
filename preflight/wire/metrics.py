"""A serve's /metrics page, and what engines report there."""

import re
from dataclasses import dataclass
from itertools import islice

from .client import Client

# This limits one series. A serve has a line for each rank, of up to about 2,000 characters.
_MOST_LINES = 1024
_LONGEST_LINE = 8192
_MOST_CHARACTERS = 256 * 1024
_LARGEST_VALUE = 2**63


class Metrics:
    def __init__(self, page: str) -> None:
        self._page = "\n" + page

    @classmethod
    async def fetch(cls, client: Client, query: str = "") -> "Metrics":
        page = await client.fetch("/metrics" + query)
        return cls("" if page.failure else page.raw)

    def total(self, name: str | None) -> float | None:
        """Return the sum over all label sets, or None if the serve has no such series."""
        values = [value for _, value in self.samples(name)] if name else []
        return sum(values) if values else None

    def highest(self, name: str) -> float | None:
        """Return the highest value, for a figure that every rank of a parallel serve repeats."""
        return max((value for _, value in self.samples(name)), default=None)

    def samples(self, name: str) -> list[tuple[dict[str, str], float]]:
        # Only the wanted lines are parsed: a page can hold thousands of histogram buckets.
        found = re.finditer(rf"\n({re.escape(name)}[ {{][^\r\n]*)", self._page)
        lines = [match[1] for match in islice(found, _MOST_LINES + 1)]
        sizes = [*map(len, lines)]
        if (
            not 0 < len(lines) <= _MOST_LINES
            or max(sizes) > _LONGEST_LINE
            or sum(sizes) > _MOST_CHARACTERS
        ):
            return []
        from prometheus_client.parser import text_string_to_metric_families

        try:
            families = list(text_string_to_metric_families("\n".join(lines) + "\n"))
        except (ValueError, IndexError, OverflowError):
            return []
        samples = [sample for family in families for sample in family.samples]
        return [
            (sample.labels, float(sample.value))
            for sample in samples
            if 0 <= sample.value < _LARGEST_VALUE
        ]


@dataclass(frozen=True)
class Activity:
    """What a serve is doing now, and its counters. A field is None if it is not reported."""

    running: float | None = None
    queued: float | None = None
    prompt_tokens: float | None = None
    output_tokens: float | None = None
    preemptions: float | None = None
    # Figures that move while a request is under way, where the token counters wait for its end.
    steps: float | None = None
    kv_used: float | None = None

    @property
    def work_done(self) -> tuple[float | None, ...]:
        """Return figures that need a running engine. Its front end alone can lengthen a queue."""
        return self.prompt_tokens, self.output_tokens, self.steps, self.kv_used

    @property
    def requests(self) -> int | None:
        if self.running is None and self.queued is None:
            return None
        return round((self.running or 0) + (self.queued or 0))
