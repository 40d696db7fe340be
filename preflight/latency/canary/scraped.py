"""Read one arm of a canary from the series that a Prometheus server has scraped."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ...errors import UsageError
from ...wire.engines import ENGINES
from ...wire.engines.base import SeriesNames
from ...wire.prometheus import Prometheus, Series, matchers
from ..statistics import Floats, effective_size
from .confounds import Conditions
from .rule import ErrorCounts

_GENERATES = re.compile("completions|responses|messages|generate|invocations")
# A canary with a smaller window, or another model name, refuses its requests with a 4xx.
_REFUSED = re.compile("[45]..")
# A scrape can fall between the moments at which the two counters count one request.
_STRAGGLERS = 2


@dataclass(frozen=True)
class Histogram:
    # For each upper edge in seconds, this counts each step's observations at or under it.
    buckets: dict[float, Floats]
    sums: Floats | None

    @property
    def count(self) -> float:
        return float(np.sum(self.buckets.get(math.inf, 0)))


@dataclass(frozen=True)
class ScrapedArm:
    # The keys are ttft, tpot and itl, and streamed and unstreamed for those parts of ttft.
    histograms: dict[str, Histogram]
    errors: ErrorCounts | None
    # This says why some of its failed requests are in no count.
    blind_spot: str | None
    # This is the share of its targets' scrapes that failed.
    down_share: float
    # This is the share of its HTTP 200s for which the engine ended no request.
    lost_share: float
    output_tokens: float | None
    conditions: Conditions
    measured_at: float | None

    @property
    def requests(self) -> int:
        return round(self.histograms["ttft"].count)


async def read_arm(server: Prometheus, selector: str, skip_warmup: float) -> ScrapedArm:
    labels = matchers(selector)
    names, ttft = await _find_engine(server, labels)
    window = _Window(server, labels, ttft, skip_warmup)
    ttft_sums = await server.read(f"{names.ttft}_sum", labels)
    histograms = {"ttft": window.histogram(ttft, ttft_sums)}
    for kind, flag in (("streamed", "true"), ("unstreamed", "false")):
        parts = (
            [s for s in rows if s[0].get("is_streaming") == flag] for rows in (ttft, ttft_sums)
        )
        histograms[kind] = window.histogram(*parts)
    for kind, name in (("tpot", names.tpot), ("itl", names.itl)):
        found = [await server.read(f"{name}_{part}", labels) for part in ("bucket", "sum")]
        histograms[kind] = window.histogram(*found)
    began = histograms["ttft"].buckets[math.inf].cumsum()
    newest = window.first + int(began.searchsorted(0.9 * began[-1])) if began.any() else None
    replies = await window.http_replies(names, ttft)
    ended = await server.read(names.ended or "", labels)
    return ScrapedArm(
        histograms,
        await window.errors(names, ended, replies),
        window.blind_spot(ttft, ended, replies),
        await window.down_share(ttft),
        window.lost_share(ended, replies),
        await window.total(names.output_tokens),
        await window.conditions(names, histograms["ttft"].count),
        None if newest is None else server.end_of(newest),
    )


class _Window:
    """The steps that count for one arm. Its cold start is where its series begin."""

    def __init__(
        self, server: Prometheus, labels: str, ttft: list[Series], skip_warmup: float
    ) -> None:
        self._server, self._labels = server, labels
        scraped = np.isfinite([values for _, values in ttft]).sum(axis=0) > 0
        self._began = int(np.argmax(scraped))
        self.first = self._began + math.ceil(skip_warmup / server.step_s)
        self._seconds = int(scraped[1:][self.first :].sum()) * server.step_s

    def histogram(self, buckets: list[Series], sums: list[Series]) -> Histogram:
        by_edge: dict[float, list[Series]] = defaultdict(list)
        for series in buckets:
            by_edge[float(series[0].get("le", "inf"))].append(series)
        # An edge that only some of the arm's replicas have would undercount.
        replicas = len(by_edge.get(math.inf, ()))
        return Histogram(
            {edge: self._growth(rows) for edge, rows in by_edge.items() if len(rows) == replicas},
            self._growth(sums) if sums and len(sums) == replicas else None,
        )

    async def http_replies(self, names: SeriesNames, ttft: list[Series]) -> list[Series]:
        """Return the series that count the replies of generating routes by their status."""
        found = await self._server.read(names.http or "", self._labels)
        return [
            (labels, values)
            for labels, values in found or await self._of_targets(names.http or "", ttft)
            if _status(labels)
            if _GENERATES.search(labels.get("handler") or labels.get("endpoint") or "completions")
        ]

    def blind_spot(
        self, ttft: list[Series], ended: list[Series], replies: list[Series]
    ) -> str | None:
        """Say which counter is missing from a replica that served requests, if any is."""
        serving = {series[0].get("instance") for series in ttft if self._growth([series]).any()}
        for what, found in (("ended requests", ended), ("HTTP replies", replies)):
            scraped = (
                labels for labels, values in found if np.isfinite(values[self.first :]).any()
            )
            if lacking := serving - {labels.get("instance") for labels in scraped}:
                where = ", ".join(sorted(filter(None, lacking)))
                return f"has no count of its {what}" + (f" on {where}" if where else "")
        return None

    async def down_share(self, ttft: list[Series]) -> float:
        """A target's failed scrapes count from its first good one, since a model loads slowly."""
        down = scrapes = 0
        for _, values in await self._of_targets("up", ttft):
            up = np.array(values)
            counted = up[self.first :][np.logical_or.accumulate(up == 1)[self.first :]]
            down += int((counted == 0).sum())
            scrapes += int(np.isfinite(counted).sum())
        return down / scrapes if scrapes else 0

    def lost_share(self, ended: list[Series], replies: list[Series]) -> float:
        """A stream that vLLM turns away after its 200 is counted as a success, and never ends."""
        accepted = self._growth([row for row in replies if _status(row[0]).startswith("2")]).sum()
        lost = accepted - self._growth(ended).sum() - _STRAGGLERS
        return float(lost / accepted) if ended and lost > 0 else 0

    async def total(self, name: str | None) -> float | None:
        return float(self._growth(await self._server.read(name or "", self._labels)).sum()) or None

    async def errors(
        self, names: SeriesNames, ended: list[Series], replies: list[Series]
    ) -> ErrorCounts | None:
        refused = self._failures([row for row in replies if _REFUSED.fullmatch(_status(row[0]))])
        aborted = np.zeros_like(refused)
        if names.failed:
            name, matcher = names.failed
            aborted = self._failures(await self._server.read(name, self._labels, matcher))
        served = ended or [row for row in replies if _status(row[0]).startswith("2")]
        total = np.maximum(self._growth(served), aborted) + refused
        if not total.sum():
            return None
        failed = aborted + refused
        return ErrorCounts(float(failed.sum()), float(total.sum()), effective_size(failed, total))

    async def conditions(self, names: SeriesNames, requests: float) -> Conditions:
        server, labels, seconds = self._server, self._labels, self._seconds
        prompts, cached, queued = [
            await server.read(name or "", labels)
            for name in (names.prompt_tokens, names.cached_tokens, names.queued)
        ]
        hit_rate = uncached = None
        if cached and requests and (sent := float(self._growth(prompts).sum())):
            hit_rate = float(self._growth(cached).sum()) / sent
            uncached = sent * (1 - hit_rate) / requests
        queues = [values[1:][self.first :] for _, values in queued]
        queue = float(np.nansum(queues)) * server.step_s / seconds if queues and seconds else None
        return Conditions(requests / seconds if seconds else None, hit_rate, uncached, queue)

    async def _of_targets(self, name: str, ttft: list[Series]) -> list[Series]:
        """Read a series that has no model label, which a selector by model would miss."""
        targets = {(row.get("job", ""), row["instance"]) for row, _ in ttft if "instance" in row}
        found = []
        for job, instance in sorted(targets):
            target = f"job={json.dumps(job)},instance={json.dumps(instance)}"
            found += await self._server.read(name, target)
        return found

    def _failures(self, found: list[Series]) -> Floats:
        # Such a series may be made by its first failures, which count too.
        for _, values in found:
            values[self._began] = np.nan_to_num(values[self._began])
        return self._growth(found)

    def _growth(self, found: list[Series]) -> Floats:
        grown = sum((_increases(values) for _, values in found), np.zeros(self._server.steps))
        return grown[self.first :]


async def _find_engine(server: Prometheus, labels: str) -> tuple[SeriesNames, list[Series]]:
    for names in (engine.series for engine in ENGINES if engine.series.ttft):
        found = await server.read(f"{names.ttft}_bucket", labels)
        if any(series.get("le") == "+Inf" for series, _ in found):
            return names, found
    raise UsageError(f"Prometheus has no TTFT histogram of vLLM or SGLang for {{{labels}}}")


def _status(labels: dict[str, str]) -> str:
    return labels.get("status") or labels.get("status_code", "")


def _increases(values: list[float]) -> Floats:
    """Return a counter's growth in each step. One that fell was restarted from zero."""
    grown, last = np.zeros(len(values) - 1), values[0]
    for step, value in enumerate(values[1:]):
        if math.isfinite(value):
            grown[step] = 0 if math.isnan(last) else value - last if value >= last else value
            last = value
    return grown
