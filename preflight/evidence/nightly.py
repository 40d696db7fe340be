"""The results of nightly and baseline."""

from typing import Literal, Self

from pydantic import AwareDatetime, Field, JsonValue

from .document import Document, Stored, Verdict
from .evals import MayHoldPrompts, SuiteComparison
from .latency import Estimate, Measurement, Metric
from .run import WAIVERS, Cause, Identity, LeftOut, Run, Status

ChangeKind = Literal["failing", "fixed", "warning", "serve", "latency", "support"]
# Headers hold keys, which are rotated.
_NO_WORKLOAD = {"settings", "waive", "headers"}


class Change(Stored):
    """One way in which a night differs from its baseline, or from the night before."""

    kind: ChangeKind
    subject: str = Field(description="A check, a finding code, a fact, a metric or a feature.")
    replica: str | None = Field(None, description="Set where it is one replica's change.")
    before: str | None = None
    after: str | None = None
    since: AwareDatetime = Field(description="The first of the unbroken runs that show it.")
    since_run_id: str


class ReplicaNight(Stored):
    """How one replica did."""

    base_url: str
    verdict: Verdict
    model: str | None = None
    serve: Identity = Field(default_factory=Identity)
    statuses: dict[str, Status] = {}
    waived: list[str] = Field([], description="The checks that pass only because of a waiver.")
    supports: dict[str, str] = {}


class Night(Measurement, MayHoldPrompts):
    """One tier's night. It lies beside the gate run that it sums up."""

    kind: Literal["nightly"] = "nightly"
    base_url: str
    model: str | None = None
    serve: Identity = Field(default_factory=Identity)
    tier_settings: dict[str, JsonValue] = {}
    partial: bool = Field(False, description="It asked less than the tier's own gate does.")
    statuses: dict[str, Status] = {}
    waived: list[str] = Field([], description="The checks that pass only because of a waiver.")
    supports: dict[str, str] = {}
    causes: list[Cause] = []
    warnings: list[str] = Field([], description="The codes that the gate warned of.")
    left_out: list[str] = Field([], description="Checks not run in full: the serve had users.")
    left_out_parts: dict[str, LeftOut] = Field({}, description="What of them, and since when.")
    replicas: list[ReplicaNight] = []
    replicas_left_out: list[str] = []

    baseline_run_id: str | None = None
    changes: list[Change] = []
    flaky: list[str] = []
    suites: list[SuiteComparison] = Field([], description="Run after a declared change.")

    load: dict[str, JsonValue] | None = Field(None, description="Null where none was measured.")
    latency: list[Estimate] = []
    latency_baseline: list[str] = Field([], description="The nights that it is compared with.")
    latency_ratios: list[Metric] = []
    latency_note: str = ""

    @property
    def was_answered(self) -> bool:
        """Return whether the serve replied to a chat request, rightly or not."""
        return self.serve.template_tokens is not None or "pass" in self.statuses.values()

    def at_replica(self, url: str) -> "Night":
        """Return the night of one replica. It is blank if that replica was not asked."""
        blank = ReplicaNight(base_url=url, verdict="inconclusive")
        own = next((replica for replica in self.replicas if replica.base_url == url), blank)
        return self.model_copy(update=dict(own))

    @classmethod
    def of(cls, run: Run) -> Self:
        shared = cls.model_fields.keys() & Run.model_fields.keys() - {"kind", "verdict", "replicas"}
        return cls(
            **{key: getattr(run, key) for key in shared},
            verdict=run.stored_verdict(),
            replicas=[
                ReplicaNight.model_validate(replica, from_attributes=True)
                for replica in run.replicas
            ],
            statuses={result.name: result.status for result in run.results},
            waived=[result.name for result in run.results if result.is_waived],
            left_out=list(run.left_out_parts),
            left_out_parts=run.left_out_parts,
            findings=[
                finding.model_copy()
                for result in run.results
                for finding in result.findings
                if result.name == WAIVERS
            ],
            warnings=sorted(
                {finding.code for finding in run.findings() if finding.verdict == "pass"}
            ),
        )


def same_workload(one: Night, other: Night) -> bool:
    """Return whether two runs sent the same work. Launch settings and waivers do not count."""
    keys = (one.tier_settings.keys() | other.tier_settings.keys()) - _NO_WORKLOAD
    return all(one.tier_settings.get(key) == other.tier_settings.get(key) for key in keys)


class Nightly(Document):
    """The nights of several tiers. Only each tier's own is kept in the evidence folder."""

    kind: Literal["nightly-summary"] = "nightly-summary"
    tiers: list[Night] = []


class Baseline(Document):
    """A run that the operator pinned for nights to be compared with."""

    kind: Literal["baseline"] = "baseline"
    baseline_run_id: str
    has_reference: bool = Field(False, description="The serve's answers are kept beside it.")
