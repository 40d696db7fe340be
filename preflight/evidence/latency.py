"""The results of bench and canary."""

from typing import Literal

from pydantic import AwareDatetime, Field, JsonValue

from ..config.latency import MAX_ERROR_RATE, MAX_ERROR_RISE
from .document import Document, Finding, Stored, Verdict
from .run import Identity


class Record(Stored):
    """One request of a load. Null means unknown, not zero."""

    start: float = Field(description="Epoch seconds at which it was due.")
    status: str = Field(description="ok, or the finding code of its failure.")
    ttft_ms: float | None = None
    itl_ms: float | None = None
    gaps_ms: list[float] = []
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None


class Estimate(Stored):
    """A measured figure and its 95% interval; null where the sample can't support them."""

    name: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    limit: float | None = None


class Measurement(Document):
    findings: list[Finding] = []
    simulated: bool = False


class ServeMeasurement(Measurement):
    base_url: str
    model: str | None = None
    serve: Identity = Field(default_factory=Identity)
    seed: int


class RateStep(Stored):
    """One load of the search for the highest rate."""

    concurrency: int | None = Field(None, description="Set for a closed loop.")
    rate: float | None = Field(None, description="Requests a second, in an open loop.")
    requests: int
    right: int
    seconds: float
    latencies: dict[str, float] = Field({}, description="Of the right answers, in milliseconds.")
    broke: Literal["latency", "queue", "answers", "client"] | None = Field(
        None, description="Null if it held. Only an open loop is held to the latency limits."
    )
    detail: str = ""
    faults: list[Finding] = Field([], description="Those for which a plain bench would not pass.")
    client_was_busy: bool = False

    @property
    def name(self) -> str:
        return f"{self.rate:.4g} a second" if self.rate else f"{self.concurrency} at a time"


class Bench(ServeMeasurement):
    """Latency and throughput under one load."""

    kind: Literal["bench"] = "bench"
    load: dict[str, JsonValue] = {}
    requests: int = 0
    errors: int = 0
    seconds: float = 0
    metrics: list[Estimate] = Field([], description="Latencies are in milliseconds.")
    loop_lag_ms: float | None = Field(None, description="The client's own delay, at p95.")
    records_file: str | None = Field(None, description="Relative to the run's folder.")
    max_rate: float | None = Field(
        None, description="With --max-rate: right answers a second, at the highest rate that held."
    )
    limited_by: Literal["latency", "queue", "throughput", "answers", "client"] | None = None
    limits: dict[str, float] = Field({}, description="Those that the search was held to.")
    steps: list[RateStep] = Field([], description="The loads of the search, in order.")


class Ratio(Stored):
    """Canary over control, with its 95% interval."""

    ratio: float | None = None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.ratio is None:
            return "unknown"
        return f"{self.ratio:.2f}x" + (f" ({self.low:.2f} to {self.high:.2f})" if self.high else "")


class Metric(Ratio):
    name: str
    control: float | None = None
    canary: float | None = None
    verdict: Verdict = "inconclusive"
    adjusted: Ratio | None = Field(None, description="At the control's mix of prompt sizes.")
    edge_ms: float | None = Field(
        None, description="Where set, control and canary are the shares above this bucket edge."
    )
    more_requests: int | None = Field(None, description="About how many an arm would settle it.")


class SizeBand(Ratio):
    """Median TTFT among the prompts of one size."""

    from_tokens: int
    to_tokens: int | None
    control_requests: int
    canary_requests: int
    control: float
    canary: float


class Confound(Stored):
    name: Literal["request_rate", "cache_hit_rate", "uncached_tokens", "queue_depth"]
    control: float | None
    canary: float | None
    ratio: float | None
    flagged: bool


class Arm(Stored):
    source: str = Field(description="A tier, a file or a label selector.")
    requests: int = 0
    errors: int | None = None
    base_url: str | None = None
    model: str | None = None
    serve: Identity | None = None
    settings: dict[str, JsonValue] | None = None
    measured_at: AwareDatetime | None = Field(None, description="When its newest tenth began.")
    ttft_ms: dict[int, float] = Field({}, description="By percentile.")


class Canary(Measurement):
    """A canary's latency against a control's."""

    kind: Literal["canary"] = "canary"
    source: Literal["live", "records", "prometheus"]
    control: Arm
    canary: Arm
    max_ratio: float
    max_error_rise: float = MAX_ERROR_RISE
    max_error_rate: float = MAX_ERROR_RATE
    seed: int | None = None
    metrics: list[Metric] = []
    sized_by: Literal["uncached tokens", "prompt tokens"] | None = None
    by_size: list[SizeBand] = []
    confounds: list[Confound] = []
    changed_settings: list[str] = []
    single_change_arms: list[dict[str, JsonValue]] = Field(
        [], description="Each is one change to the control that the rules allow."
    )
