"""preflight.json: the evidence of one gate run."""

from typing import Literal, Self

from pydantic import AwareDatetime, Field, JsonValue, computed_field

from .document import Document, Finding, Stored, Verdict, verdict_of, worst

Status = Literal["pass", "fail", "inconclusive", "skipped"]
# The name of the result that is about a tier's replicas as a set.
REPLICAS = "replicas"
# The name of the result that lists waivers which have expired or are no longer needed.
WAIVERS = "waivers"


def check_of(name: str) -> str:
    """Return the check in a result's name, which may be CHECK@API."""
    return name.partition("@")[0]


class Identity(Stored):
    """What a serve says about itself; null where it does not tell."""

    engine: str | None = None
    version: str | None = None
    fingerprint: str | None = None
    context_limit: int | None = None
    boot_id: str | None = Field(None, description="Changes whenever its process restarts.")
    template_tokens: int | None = Field(None, description="Its token count for a fixed prompt.")

    def diff(self, now: "Identity") -> dict[str, tuple[object, object]]:
        """Return the earlier and the later value of each field that differs."""
        pairs = {key: (value, getattr(now, key)) for key, value in self}
        # A count that a broken reply lacks does not show another template.
        if None in pairs["template_tokens"]:
            del pairs["template_tokens"]
        return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


class Timings(Stored):
    start_s: float = Field(description="Seconds from the start of the run to sending.")
    end_s: float
    ttft_ms: float | None = None


class Observation(Stored):
    """One request and what came of it."""

    id: int
    check: str
    replica: str | None = Field(None, description="The base_url that was asked, among several.")
    sample: str | None = Field(None, description="Its place in the check, the same in every run.")
    api: str | None = Field("chat", description="Null for a route that is no model's API.")
    alone: bool = Field(False, description="Part of a failed check's second run, with no load.")
    streamed: bool
    status: int | None = Field(description="The HTTP status; null where none came.")
    error: str | None = None
    timings: Timings
    finish_reason: str | None = None
    usage: dict[str, JsonValue] | None = None
    request_excerpt: str
    reply_excerpt: str
    request_file: str | None = Field(None, description="Relative to the run's folder.")
    reply_file: str | None = None
    curl: str | None = Field(None, description="Repeats the request; set where it shows a finding.")


class Sample(Stored):
    """One graded request: what was expected of it, and what came of it."""

    id: str = Field(description="With the seed, it decides the request's planted values.")
    check: str
    replica: str | None = Field(None, description="The base_url that was asked, among several.")
    case: str | None = Field(None, description="The name of the case that it is a repeat of.")
    request: int = Field(description="The id of its observation.")
    expected: list[str] = []
    expectation: dict[str, JsonValue] = Field({}, description="As a case's `expect` is written.")
    seen: str
    score: Verdict
    codes: list[str] = Field([], description="Of the findings that cite its request.")


class LeftOut(Stored):
    """What a check did not do, because the serve had users."""

    part: str | None = Field(None, description="Null where the whole check was left out.")
    since: AwareDatetime = Field(description="The first of the unbroken runs that left it out.")

    def describe(self, check: str) -> str:
        return f"{check} ({self.part})" if self.part else check


class Result(Stored):
    name: str = Field(description="The check; as CHECK@API where a tier runs it over several.")
    api: str | None = Field(None, description="The API that the check was run over.")
    status: Status
    detail: str
    seconds: float = 0
    metrics: dict[str, JsonValue] = {}
    findings: list[Finding] = []
    alone: Status | None = Field(None, description="How a failed check did when run again alone.")
    gentle: bool = Field(False, description="The serve had users, and got two requests at a time.")
    left_out: LeftOut | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def is_waived(self) -> bool:
        """Return whether the check passes only because of a waiver."""
        return self.passed and any(finding.waived for finding in self.findings)


class Cause(Stored):
    """One root cause, however many checks it broke."""

    finding: Finding
    checks: list[str]
    symptoms: list[str] = Field([], description="The other codes that it accounts for.")
    others: list[str] = Field([], description="What else one check saw under the same code.")
    replicas: list[str] = Field([], description="Those that have it, where there are several.")

    def add(self, check: str, finding: Finding) -> None:
        if finding.code == self.finding.code and self.checks[:1] == [check]:
            self.others.append(finding.message)
        if check not in self.checks:
            self.checks.append(check)
        if finding.code not in (self.finding.code, *self.symptoms):
            self.symptoms.append(finding.code)


class Replica(Stored):
    """One of a tier's serves. Its findings cite the observations of the run that holds it."""

    base_url: str
    verdict: Verdict
    model: str | None = None
    seed: int = Field(description="Of its own planted values; the run's seed decides it.")
    simulated: bool = False
    seconds: float = 0
    serve: Identity = Field(default_factory=Identity)
    supports: dict[str, str] = {}
    results: list[Result] = []

    @classmethod
    def of(cls, run: "Run") -> Self:
        took = (run.finished_at or run.started_at) - run.started_at
        shared = {key: getattr(run, key) for key in cls.model_fields.keys() - {"seconds"}}
        return cls(**shared, seconds=round(took.total_seconds(), 3))

    @property
    def statuses(self) -> dict[str, Status]:
        return {result.name: result.status for result in self.results}

    @property
    def waived(self) -> list[str]:
        return [result.name for result in self.results if result.is_waived]


class Difference(Stored):
    """One way in which a tier's replicas are not alike."""

    trait: str
    feature: str | None = Field(None, description="Which one, where the trait is `supports`.")
    values: dict[str, list[str]] = Field(description="The replicas by value, commonest first.")
    odd: list[str] = Field(description="The minority; empty where there is no majority.")


class Run(Document):
    """The evidence of one gate run."""

    kind: Literal["preflight"] = "preflight"
    base_url: str
    model: str | None
    checks: list[str]
    other_checks: list[str] = Field([], description="What `--checks all` would have added.")
    partial: bool = Field(False, description="It asked less than the tier's own gate does.")
    seed: int
    simulated: bool = False
    serve: Identity = Field(default_factory=Identity)
    tier_settings: dict[str, JsonValue] = Field({}, description="What the run demanded.")
    supports: dict[str, str] = Field(
        {}, description="For each feature that was tried: yes, refused, ignored or broken."
    )
    causes: list[Cause] = []
    results: list[Result] = []
    samples: list[Sample] = []
    observations: list[Observation] = []
    replicas: list[Replica] = Field([], description="Empty for a tier of one serve.")
    replicas_left_out: list[str] = Field([], description="Where only some were asked for.")
    differences: list[Difference] = []

    def findings(self) -> list[Finding]:
        return [finding for result in self.results for finding in result.findings]

    @property
    def serves(self) -> list[Replica]:
        """Return the replicas. A tier of one serve counts as one replica."""
        return self.replicas or [Replica.of(self)]

    @property
    def left_out_parts(self) -> dict[str, LeftOut]:
        return {result.name: result.left_out for result in self.results if result.left_out}

    def __repr__(self) -> str:
        """Return the readable summary, which a failed assertion then shows."""
        return str(self)

    def __str__(self) -> str:
        lines = [f"{self.verdict.upper()} {self.tier}: {self.base_url}, seed {self.seed}"]
        for cause in self.causes:
            found = cause.finding
            lines.append(f"{found.code} ({', '.join(cause.checks)})")
            lines += [f"  Seen: {message}" for message in [found.message, *cause.others]]
            lines.append(f"  Fix: {found.fix}")
        return "\n".join(lines)

    def stored_verdict(self) -> Verdict:
        """Return the worst verdict that any part of a stored, finished run gives."""
        causes = verdict_of(cause.finding for cause in self.causes)
        return worst([self.verdict, causes, self.verdict_from_results()])

    def verdict_from_results(self) -> Verdict:
        """Pass only if every listed check has a result, at least one ran, and none objects."""
        verdicts = [result.status for result in self.results if result.status != "skipped"]
        verdicts += (replica.verdict for replica in self.replicas)
        if set(self.checks) - {result.name for result in self.results}:
            verdicts.append("inconclusive")
        return worst([worst(verdicts), verdict_of(self.findings())])


class Runs(Document):
    """The gate runs of several tiers. Only each tier's own is kept in the evidence folder."""

    kind: Literal["preflight-summary"] = "preflight-summary"
    tiers: list[Run] = []
