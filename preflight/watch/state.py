"""What a watcher keeps on disk about a tier, so that it goes on where it stopped."""

from pydantic import AwareDatetime, Field, JsonValue

from ..evidence.document import Stored, Verdict, now
from ..evidence.evals import Answer
from ..evidence.watch import Event, WatchCause

_MOST_EVENTS = 200


class Fault(Stored):
    causes: list[WatchCause]
    # These are the codes that it has shown as, each of which got evidence once.
    seen: list[str] = []
    # This is the evidence that `replay` takes.
    run_id: str | None = None
    # This is the rollout during which it last showed, or None if it says nothing about any.
    rollout: int | None = None


class Standing(Stored):
    """A verdict, and what people were last told about it."""

    verdict: Verdict = "inconclusive"
    since: AwareDatetime = Field(default_factory=now)
    announced: Verdict = "pass"
    announced_codes: list[str] = []

    def update(self, verdict: Verdict) -> None:
        if verdict != self.verdict:
            self.verdict, self.since = verdict, now()


class ReplicaState(Standing):
    # The boot ids, versions and fingerprints that it has shown. A new one means a restart.
    facts: list[str] = []
    was_reached: bool = False
    # It has passed a gate since it last started.
    is_admitted: bool = False
    # This is a digest of the demands and the rollout that its last passing gate was for.
    gated_for: str | None = None
    # This is the key of the reference that it was found to match.
    reference: str | None = None
    faults: dict[str, Fault] = {}


class Reference(Stored):
    """What the tier's model answers to the identity prompts."""

    source: str
    answers: dict[str, Answer]
    noise: float


class TierState(Standing):
    replicas: dict[str, ReplicaState] = {}
    had_replicas: bool = False
    # This is the standing of the lookup of replicas.
    lookup: Standing = Field(default_factory=Standing)
    revision: str | None = None
    # `named` counts the revisions. `rollout` follows it once the replicas were looked up again.
    named: int = 0
    rollout: int = 0
    # This is a digest of all that the operator has said about which model the tier serves.
    declared: str = ""
    declared_at: AwareDatetime = Field(default_factory=now)
    references: dict[str, Reference] = {}
    history: list[Event] = []
    outbox: list[dict[str, JsonValue]] = []

    def add(self, event: Event) -> None:
        self.history = [*self.history, event][-_MOST_EVENTS:]
