"""The results of verify, ledger, promote and rollback."""

from typing import Literal

from pydantic import AwareDatetime, Field

from .document import Document, Finding, Stored
from .run import Observation, Status


class Verification(Document):
    """Whether stored evidence still vouches for the serve that is running now."""

    kind: Literal["verify"] = "verify"
    evidence: str | None = Field(None, description="The file of the run that was judged.")
    evidence_run_id: str | None = None
    evidence_finished_at: AwareDatetime | None = None
    findings: list[Finding] = []


class Reservation(Stored):
    tier: str
    vram_mib: int
    up: bool
    fraction: float = Field(description="vram_mib / capacity_mib.")
    declared_fraction: float | None = None
    reported_fraction: float | None = None
    note: str | None = None


class GpuAccount(Stored):
    name: str
    capacity_mib: int
    reserve_mib: int
    committed_mib: int
    ledger_free_mib: int
    allowed_mib: int = Field(description="Reserve, commitments and each tier's CUDA context.")
    used_mib: int | None = None
    used_source: Literal["measured", "reported"] | None = None
    device_free_mib: int | None = None
    tiers: list[Reservation] = []


class Ledger(Document):
    """Declared GPU memory against real use."""

    kind: Literal["ledger"] = "ledger"
    gpus: list[GpuAccount] = []
    findings: list[Finding] = []


class Step(Stored):
    name: str
    status: Status
    detail: str = ""
    at: AwareDatetime


Outcome = Literal["unfinished", "dry-run", "refused", "promoted", "rolled-back", "rollback-failed"]


class Receipt(Document):
    """Who changed the router's config, when, and what each step found."""

    kind: Literal["promotion", "rollback"] = "promotion"
    outcome: Outcome = "unfinished"
    who: str
    config: str
    candidate: str | None = None
    old_digest: str | None = Field(
        None, description="Of the live config at the start, with the files that it includes."
    )
    new_digest: str | None = None
    final_digest: str | None = None
    evidence_run_id: str | None = None
    canary_run_id: str | None = None
    compare_run_id: str | None = None
    diff: str = Field("", description="With secrets masked.")
    gpus: list[GpuAccount] = []
    steps: list[Step] = []
    findings: list[Finding] = []
    observations: list[Observation] = []


class RollbackReceipt(Receipt):
    kind: Literal["rollback"] = "rollback"
