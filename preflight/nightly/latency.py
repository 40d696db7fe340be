"""Compare tonight's latency with the baseline nights', allowing for how nights differ."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..config.tier import Tier
from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.history import History
from ..evidence.latency import Metric, Record
from ..evidence.nightly import Night
from ..evidence.store import Store
from ..latency.bench import RECORDS_FILE
from ..latency.canary.compare import judge_latencies
from ..latency.canary.rule import METRICS
from ..latency.load import LoadDriver
from ..latency.records import Records, read_records, write_records
from ..latency.summary import bottleneck, estimates, failures
from ..latency.workload import drawn
from ..send.connect import connect
from ..send.pacing import other_traffic
from ..wire.unreachable import UnreachableError
from .baseline import LATENCY_NIGHTS, latency_baseline, nights_since
from .spread import allow_for_spread, slow_outliers

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measured:
    records: list[Record]
    seconds: float


class NotMeasuredError(Exception):
    def __init__(self, why: str, findings: list[Finding] | None = None) -> None:
        super().__init__(why)
        self.findings = findings or []


class UsersCameError(NotMeasuredError):
    """The timings include other people's work."""


async def measure(tier: Tier) -> Measured:
    """Run the tier's load, which is the same every night."""
    try:
        driver = LoadDriver(await connect(tier), drawn(tier.load, seed=0))
        await driver.prepare()
        await driver.run()
        if not tier.allow_busy and (sign := await other_traffic(driver.target.activity)):
            raise UsersCameError(f"users came while it was measured: {sign}")
    except (UnreachableError, UsageError):
        raise NotMeasuredError("the serve does not answer") from None
    if failed := list(failures(driver)):
        raise NotMeasuredError("some of its requests failed", failed)
    if lagging := bottleneck(driver):
        raise NotMeasuredError(lagging.message)
    return Measured(driver.records, driver.seconds)


@dataclass
class LatencyWatch:
    tier: Tier
    tonight: Night
    baseline: Night | None
    history: History
    store: Store

    async def run(self, take: Callable[[], Awaitable[Measured]]) -> None:
        """A regression counts only where a second measurement shows it too."""
        tonight, measured = self.tonight, await take()
        load = self.tier.load.model_dump()
        nights = latency_baseline(load, self.baseline, self.history)
        ratios, note = [], self._why_not_compared(nights, load)
        if not note:
            control = self._records_of(nights)
            ratios = self._compare(nights, control, measured)
            if slow := {metric.name for metric in ratios if metric.verdict == "fail"}:
                _log.debug("%s: measuring again: %s", tonight.tier, ", ".join(sorted(slow)))
                write_records(self.store.folder(tonight) / "first-try.jsonl", measured.records)
                ratios = self._compare(nights, control, measured := await take())
                for metric in ratios:
                    if metric.verdict == "fail" and metric.name not in slow:
                        metric.verdict = "inconclusive"
            tonight.latency_baseline = [night.run_id for night in nights]
        write_records(self.store.folder(tonight) / RECORDS_FILE, measured.records)
        found = estimates(Records.of(measured.records), measured.seconds)
        tonight.latency = [estimate for estimate in found if estimate.name in METRICS]
        tonight.load, tonight.latency_ratios, tonight.latency_note = load, ratios, note
        if slower := [f"{m.name} is {m}" for m in ratios if m.verdict == "fail"]:
            tonight.findings.append(finding("latency-regressed", ", ".join(slower)))

    def _why_not_compared(self, nights: list[Night], load: object) -> str:
        if len(nights) == LATENCY_NIGHTS:
            return ""
        if any(night.load != load for night in nights_since(self.baseline, self.history)):
            changed = "latency is not compared: its load has changed, and a new baseline is forming"
            self.tonight.findings.append(finding("workload-differs", changed))
        return f"not compared: its baseline has {len(nights)} of {LATENCY_NIGHTS} nights"

    def _records_of(self, nights: list[Night]) -> dict[str, Records]:
        records = {}
        for night in nights:
            path = self.store.folder(night) / RECORDS_FILE
            try:
                records[night.run_id] = read_records(path)
            except UsageError as error:
                self.history.unreadable[path] = str(error)
        return records

    def _compare(
        self, baseline: list[Night], control: dict[str, Records], measured: Measured
    ) -> list[Metric]:
        tonight, max_ratio = _unsized(Records.of(measured.records)), self.tier.max_ratio

        @cache
        def ratios_without(outliers: frozenset[str]) -> dict[str, Metric]:
            parts = [records for run_id, records in control.items() if run_id not in outliers]
            joined = _unsized(Records.joined(parts or [Records.of([])]))
            judged = judge_latencies(joined, tonight, max_ratio, has_output=tonight.has_output)
            return {metric.name: metric for metric, _ in judged}

        ratios = []
        alike = [night for night in self.history.nights if night.load == baseline[0].load]
        for name in METRICS:
            outliers = frozenset(slow_outliers(baseline, name))
            if metric := ratios_without(outliers).get(name):
                nights = [night for night in alike if night.run_id not in outliers]
                allow_for_spread(metric, nights, max_ratio)
                ratios.append(metric)
        return ratios


def _unsized(records: Records) -> Records:
    """Drop the prompt sizes. Every night sends the same load, so no mix needs adjusting for."""
    return replace(records, prompt_tokens=np.full(len(records), np.nan))
