"""replay.json: what became of a run's failures when they were tried again."""

from typing import Literal

from pydantic import Field, JsonValue

from .document import Document, Finding, Stored, Verdict
from .run import Identity, Observation

Outcome = Literal["fixed", "still-failing", "cannot-tell"]
VERDICTS: dict[Outcome, Verdict] = {
    "fixed": "pass",
    "still-failing": "fail",
    "cannot-tell": "inconclusive",
}


class ReplayedSample(Stored):
    id: str | None = Field(description="Null in a run that recorded no samples.")
    request: int = Field(description="The id of its observation in the run that is replayed.")
    outcome: Outcome
    tries: int
    failed: int


class Example(Stored):
    """A request, with its secrets masked, and what came of it."""

    path: str = Field(description="Below the base URL.")
    without_v1: bool = Field(False, description="The serve's routes have no /v1 before `path`.")
    body: dict[str, JsonValue]
    expected: str = ""
    seen: str


class Shrunk(Stored):
    requests: int = Field(description="How many it took.")
    bytes_before: int
    bytes_after: int
    conditions: list[str] = Field([], description="Without any one of these, the request works.")
    complete: bool = Field(description="False where it had to stop before all was tried.")
    steps_before: int | None = Field(None, description="The requests of a soak's trace.")
    steps_after: int | None = None
    trace: list[str] = Field([], description="Each request that is left, if they are few.")


class TriedOn(Stored):
    base_url: str
    model: str
    serve: Identity


class Failure(Stored):
    """One finding of the run that is replayed."""

    check: str
    replica: str | None = Field(None, description="The one that had it, among several.")
    finding: Finding
    tried_on: TriedOn | None = Field(None, description="Null where no serve answered.")
    outcome: Outcome = "cannot-tell"
    detail: str = "it was not tried"
    tries: int = Field(0, description="Of its stored requests.")
    failed: int = 0
    under_load: int | None = Field(None, description="How many requests ran at once for these.")
    check_runs: int = Field(0, description="How often its check was run again.")
    samples: list[ReplayedSample] = []
    shrunk: Shrunk | None = None
    example: Example | None = Field(None, description="Set for the causes that are not fixed.")
    works: Example | None = Field(None, description="The nearest request that works.")


class Replay(Document):
    """The failures of one gate run, tried again. It is no evidence for a promotion."""

    kind: Literal["replay"] = "replay"
    replayed_run_id: str
    replayed_urls: list[str] = Field(description="Of that run's serve and its replicas.")
    base_url: str
    model: str | None = None
    simulated: bool = False
    serve: Identity = Field(default_factory=Identity)
    sent_key: bool = False
    sent_headers: bool = False
    failures: list[Failure] = []
    findings: list[Finding] = []
    observations: list[Observation] = []
