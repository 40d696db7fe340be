"""What a watcher knows of its tiers at one moment."""

from typing import Literal

from pydantic import AwareDatetime, Field

from .document import Document, Stored, Verdict, now
from .run import Cause, Identity


class WatchCause(Cause):
    """A confirmed fault, or a reason why there is no verdict."""

    rate: float | None = Field(None, description="The share of recent probes that showed it.")
    replay: str | None = Field(None, description="The command that sends its requests again.")


class Event(Stored):
    """One line of a tier's history."""

    at: AwareDatetime = Field(default_factory=now)
    replica: str | None = None
    verdict: Verdict | None = Field(None, description="Set where the verdict changed.")
    message: str


class WatchedReplica(Stored):
    base_url: str
    verdict: Verdict
    since: AwareDatetime
    ready: bool
    serve: Identity = Field(default_factory=Identity)
    codes: list[str] = Field([], description="Those of its causes.")
    checked_at: AwareDatetime | None = Field(None, description="When it last passed a probe.")
    probes: int = Field(0, description="Since the watcher started.")
    failed_probes: int = 0
    last_fault: str | None = Field(None, description="The code of the last probe that failed.")
    uncached_tokens: int = Field(0, description="What the probes made it read and write.")


class Watch(Document):
    """The state of one watched tier."""

    kind: Literal["watch"] = "watch"
    since: AwareDatetime = Field(description="When the verdict last changed.")
    revision: str | None = Field(None, description="The last one that a rollout named.")
    causes: list[WatchCause] = []
    warnings: list[WatchCause] = []
    replicas: list[WatchedReplica] = []
    history: list[Event] = Field([], description="The oldest comes first.")
    unsent_notifications: int = 0


class Watches(Document):
    """The state of all of a watcher's tiers."""

    kind: Literal["watch-summary"] = "watch-summary"
    url: str = Field("", description="Where its routes are served.")
    tiers: list[Watch] = []
