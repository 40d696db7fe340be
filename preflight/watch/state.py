"""What a watcher keeps on disk about a tier, so that it goes on where it stopped."""

from pydantic import AwareDatetime, Field, JsonValue

from ..evals.identity import Reference
from ..evidence.document import Stored, Verdict, now
from ..evidence.watch import Event, WatchCause

_MOST_EVENTS = 200


class Fault(Stored):
    causes: list[WatchCause]
    # These are the codes that it has shown as, each of which got evidence once.
    seen: list[str] = []
    # This many probes in a row must pass to clear it.
    clean_needed: int = 1
    # This is the evidence that `replay` takes.
    run_id: str | None = None
    # This is the rollout during which it last showed, or None if it says nothing about any.
    rollout: int | None = None


class Told(Stored):
    """What was last said about a verdict."""

    verdict: Verdict = "pass"
    # After a recovery, these are still the codes of the failure.
    codes: list[str] = []
    at: AwareDatetime = Field(default_factory=now)
    # The failure came back soon after its recovery was announced.
    is_relapse: bool = False


class Standing(Stored):
    """A verdict, and what the history and the webhook were last told about it."""

    verdict: Verdict = "inconclusive"
    since: AwareDatetime = Field(default_factory=now)
    recorded: Told = Field(default_factory=Told)
    announced: Told = Field(default_factory=Told)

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
    # The declaration is of a change that is yet to come, unlike a promotion or a baseline.
    awaits_change: bool = False
    references: dict[str, Reference] = {}
    # These are the symptoms for which no replica is taken out of service, while none is well.
    shared: list[str] = []
    history: list[Event] = []
    # These replicas left while failing, with these codes, and that has not been announced yet.
    lost: dict[str, list[str]] = {}
    outbox: list[dict[str, JsonValue]] = []

    def add(self, event: Event) -> None:
        self.history = [*self.history, event][-_MOST_EVENTS:]
