"""audit.json: the faults in traffic that was already answered."""

from typing import Literal

from pydantic import AwareDatetime, Field, computed_field

from .document import Document, Finding, Stored
from .evals import MayHoldPrompts


class Counted(Stored):
    graded: int = Field(0, description="Replies, and requests that a serve failed.")
    faulty: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fault_rate(self) -> float | None:
        return self.faulty / self.graded if self.graded else None


class Rate(Counted):
    """The faults of one backend, model, hour or kind of request."""

    name: str
    codes: dict[str, int] = Field({}, description="How many replies had each, commonest first.")


class Outlier(Stored):
    """A backend with far more faults than the others."""

    backend: str
    fault_rate: float
    others_rate: float
    since: AwareDatetime | None = Field(None, description="Null if the log has no times.")
    was_healthy_before: bool = Field(description="If not, `since` is only its first fault.")


class Fault(Stored):
    """An example of one finding code."""

    code: str
    replies: int = Field(description="In the part of the traffic that its finding names.")
    row: str = Field(description="FILE:LINE, which `preflight replay` accepts.")
    quote: str = Field("", description="What was seen. It is kept only with --show-prompts.")


class Audit(Counted, MayHoldPrompts, Document):
    """The faults in logged traffic. It is no evidence for a promotion."""

    kind: Literal["audit"] = "audit"
    logs: list[str]
    route: str | None = None
    max_fault_rate: float
    skipped: dict[str, int] = Field({}, description="Rows that can't be graded, by reason.")
    set_aside: dict[str, int] = Field({}, description="Rows that say nothing about a serve.")
    findings: list[Finding] = []
    faults: list[Fault] = []
    outliers: list[Outlier] = []
    by_backend: list[Rate] = []
    by_model: list[Rate] = []
    by_kind: list[Rate] = []
    by_hour: list[Rate] = Field([], description="Each is named by its start, in UTC.")
    period_hours: int = Field(1, description="Over 1 for a log that is too long to keep hours.")
