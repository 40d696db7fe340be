"""Series from a Prometheus server, step by step over a window."""

import math
import re
import time
from urllib.parse import urlencode

from ..errors import UsageError
from .client import Client
from .reply import Problem
from .unreachable import UnreachableError
from .untrusted import Json, excerpt

_MOST_STEPS = 40
_QUERY_TIMEOUT_S = 60
_MATCHER = r"""\s*[A-Za-z_][\w.]*\s*(?:=~|!~|!=|=)\s*(?:"(?:[^"\\]|\\.)*"|'[^']*')\s*"""

Series = tuple[dict[str, str], list[float]]


def matchers(selector: str) -> str:
    """Return the inside of a label selector, restoring quotes that a shell may have removed."""
    inside = selector.strip().removeprefix("{").removesuffix("}")
    if not re.search("[\"']", inside):
        inside = re.sub(r"(=~|!~|!=|=)\s*([^,]*)", r'\1"\2"', inside)
    if not re.fullmatch(rf"{_MATCHER}(?:,{_MATCHER})*", inside):
        raise UsageError(f"{selector!r} is not a label selector such as 'job=\"canary\"'")
    return inside


class Prometheus:
    def __init__(self, client: Client, url: str, window_s: float) -> None:
        self.step_s = max(1, math.ceil(window_s / _MOST_STEPS))
        self.steps = max(1, round(window_s / self.step_s))
        self._client = client
        self._url = url.rstrip("/").removesuffix("/api/v1")
        self._start = round(time.time(), 3) - self.steps * self.step_s

    def end_of(self, step: int) -> float:
        return self._start + (step + 1) * self.step_s

    async def read(self, name: str, *labels: str) -> list[Series]:
        """Return each series with its value at the end of every step, or NaN where it has none."""
        query = {
            "query": f"{name}{{{','.join(filter(None, labels))}}}",
            "start": f"{self._start:.3f}",
            "end": f"{self._start + self.steps * self.step_s:.3f}",
            "step": self.step_s,
        }
        url = f"{self._url}/api/v1/query_range?{urlencode(query)}"
        page = await self._client.fetch(url, timeout=_QUERY_TIMEOUT_S)
        if page.status in (400, 422) and page.failure:
            raise UsageError(f"Prometheus refuses {query['query']}: {page.failure.message}")
        if page.failure:
            raise UnreachableError(page.failure)
        try:
            return [self._series(entry) for entry in page.json["data"]["result"]]
        except (KeyError, IndexError, TypeError, ValueError, OverflowError):
            seen = f"{self._url} does not answer as Prometheus: {excerpt(page.raw)!r}"
            raise UnreachableError(Problem("reply-malformed", seen)) from None

    def _series(self, result: Json) -> Series:
        values = [math.nan] * (self.steps + 1)
        for moment, value in result["values"]:
            if 0 <= float(value) < 2**63:
                values[round((moment - self._start) / self.step_s)] = float(value)
        labels = {str(key): str(value) for key, value in dict(result["metric"]).items()}
        float(labels.get("le") or 0)  # An edge has to be a number.
        return labels, values
