"""A serve's /metrics page, and what engines report there."""

import math
from dataclasses import dataclass

from .client import Client


class Metrics:
    def __init__(self, page: str) -> None:
        self._lines = page.splitlines()

    @classmethod
    async def fetch(cls, client: Client, query: str = "") -> "Metrics":
        page = await client.fetch("/metrics" + query)
        return cls("" if page.failure else page.text)

    def total(self, name: str | None) -> float | None:
        """The sum over all label sets; None where the serve has no such series."""
        values = [value for _, value in self.samples(name)] if name else []
        return sum(values) if values else None

    def highest(self, name: str) -> float | None:
        """For a figure that every rank of a parallel serve repeats."""
        return max((value for _, value in self.samples(name)), default=None)

    def samples(self, name: str) -> list[tuple[dict[str, str], float]]:
        # Only the wanted lines are parsed: a page can hold thousands of histogram buckets.
        lines = [line for line in self._lines if line.startswith((f"{name} ", f"{name}{{"))]
        if not lines:
            return []
        from prometheus_client.parser import text_string_to_metric_families

        try:
            families = list(text_string_to_metric_families("\n".join(lines) + "\n"))
        except ValueError:
            return []
        samples = [sample for family in families for sample in family.samples]
        return [(each.labels, each.value) for each in samples if math.isfinite(each.value)]


@dataclass(frozen=True)
class Activity:
    """What a serve is doing now, and its counters; None where it does not tell."""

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
        """What only a running engine can change. Its front end alone can lengthen a queue."""
        return self.prompt_tokens, self.output_tokens, self.steps, self.kv_used

    @property
    def requests(self) -> int | None:
        if self.running is None and self.queued is None:
            return None
        return round((self.running or 0) + (self.queued or 0))
