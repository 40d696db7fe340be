"""What every stored result has in common."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import ClassVar, Final, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, computed_field

from .. import __version__

SCHEMA_VERSION: Final = "serve-preflight/1"
# Stands for the tier in a result about several. No real tier can have this name.
ALL_TIERS = "_all"

Verdict = Literal["pass", "fail", "inconclusive"]
WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


def now() -> datetime:
    return datetime.now(UTC)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst of the verdicts. An empty list is inconclusive, never a pass."""
    seen = set(verdicts)
    if "fail" in seen:
        return "fail"
    return "pass" if seen == {"pass"} else "inconclusive"


def over(api: str | None) -> str:
    """Return a suffix that names the API in a message. It is empty for chat."""
    return "" if api in (None, "chat") else f" (over {api})"


class Stored(BaseModel):
    """Part of a result. Unknown keys are ignored, so that a later release may add some."""

    model_config = ConfigDict(defer_build=True, json_schema_serialization_defaults_required=True)


class Finding(Stored):
    code: str
    severity: Literal["error", "warning"]
    message: str
    fix: str
    inconclusive: bool = Field(False, description="A warning that stands in the way of a pass.")
    waived: str | None = Field(None, description="The tier's written reason for accepting it.")
    requests: list[int] = Field([], description="The ids of the observations that show it.")
    controls: list[int] = Field([], description="Those among them that are only for comparison.")
    trigger: str | None = Field(
        None, description="The features of a request without which it does not show, where known."
    )
    api: str | None = Field(None, description="The API that it showed over, where it has one.")
    part: str | None = Field(
        None, description="The part of its check that found it, if a busy serve is spared that."
    )
    kept_from: str | None = Field(
        None, description="The id of the earlier run that found it, if this run left that out."
    )

    @property
    def verdict(self) -> Verdict:
        if self.waived:
            return "pass"
        if self.severity == "error":
            return "fail"
        return "inconclusive" if self.inconclusive else "pass"

    @property
    def label(self) -> str:
        return "waived" if self.waived else "warning" if self.verdict == "pass" else self.verdict


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    """Return the verdict of work that ran to its end with these findings."""
    return worst(["pass", *(finding.verdict for finding in findings)])


class Document(Stored):
    """One result file."""

    # A result's file is named after its kind.
    FILE_NAME: ClassVar[str]

    schema_version: Literal["serve-preflight/1"] = SCHEMA_VERSION
    kind: str
    verdict: Verdict = "inconclusive"
    tier: str
    run_id: str = ""
    tool_version: str = __version__
    started_at: AwareDatetime = Field(default_factory=now)
    finished_at: AwareDatetime | None = Field(None, description="Null until it ends.")

    @classmethod
    def __pydantic_init_subclass__(cls, **options: object) -> None:
        if not (kind := cls.model_fields["kind"]).is_required():
            cls.FILE_NAME = f"{kind.default}.json"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        """A result is true only if it passed, so that `assert run` means what it says.

        Our own code must therefore compare an optional result with None.
        """
        return self.passed

    def finish(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.finished_at = now()
