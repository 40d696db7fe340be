"""The results of pool and capacity."""

from typing import Literal

from pydantic import Field, computed_field

from ..config.units import spoken_size
from .document import Finding, Stored, Verdict
from .latency import Measurement, Record, ServeMeasurement


class Projection(Stored):
    """How many sessions of a depth the KV memory holds, on paper."""

    kind: Literal["projected"] = "projected"
    depth: int
    sessions: int
    needs_another_boot: bool = Field(description="It exceeds the deployed slots or context.")


class Pool(Measurement):
    """The arithmetic of a KV pool. Every figure is reported or projected, but the deepest."""

    kind: Literal["pool"] = "pool"
    pool_tokens: int | None = Field(None, description="What the KV memory holds.")
    slots: int | None = None
    engines: int | None = Field(None, description="Data-parallel; pool and slots are their sums.")
    target_tokens: int | None = Field(None, description="Slots x deployed context.")
    live_tokens: int | None = Field(None, description="The lesser of the pool and the target.")
    binds: Literal["slots", "memory"] | None = None
    share_of_target: float | None = None
    cards: int | None = None
    kv_gib: float | None = Field(None, description="On one card.")
    draft_kv_gib: float | None = Field(None, description="A draft model's, on top of kv_gib.")
    kib_per_token: float | None = Field(None, description="On one card.")
    host_tokens: int | None = Field(None, description="Never part of live capacity.")
    model_context: int | None = None
    deployed_context: int | None = None
    deepest_measured: int | None = None
    projections: list[Projection] = []


class SessionRecord(Record):
    session: int
    turn: Literal["cold", "warm"]
    right: bool
    expected: list[str]
    reply_excerpt: str


class Turn(Stored):
    """One turn of all of a cell's sessions. They are too few for percentiles."""

    ttft_median_ms: float | None = None
    ttft_max_ms: float | None = None
    itl_median_ms: float | None = None


class Cell(Stored):
    depth: int
    concurrency: int
    kind: Literal["measured", "projected"] = Field("projected", description="Projected: not run.")
    verdict: Verdict = "inconclusive"
    fits_pool: bool | None = Field(None, description="By arithmetic, where the pool is told.")
    right: int = Field(0, description="Sessions that were right in both turns.")
    errors: int = 0
    at_once: int = Field(0, description="The most sessions that were seen running together.")
    overlapped: bool | None = None
    preemptions: int | None = None
    cold: Turn | None = None
    warm: Turn | None = None
    findings: list[Finding] = []
    records: list[SessionRecord] = []

    @property
    def name(self) -> str:
        return f"{self.concurrency} x {spoken_size(self.depth)}"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.kind == "measured" and self.verdict == "pass"


class Corner(Stored):
    sessions: int
    depth: int


class Capacity(ServeMeasurement):
    """Which depths and concurrencies a serve has been seen to hold."""

    kind: Literal["capacity"] = "capacity"
    task: str = Field("", description="The settings that a resumed grid must share.")
    pool_tokens: int | None = None
    resumed_from: str | None = None
    envelope: list[Corner] = []
    cells: list[Cell] = []
