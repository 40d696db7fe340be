"""What there is to say about a result, in no particular format."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from ...evidence.codes import catalogue
from ...evidence.document import Finding
from ...evidence.latency import Estimate
from ...evidence.run import Cause, Identity, LeftOut


class Mark(str):
    """A cell that holds a status."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    # Shorter rows that need no title or header, for a terminal.
    brief: list[list[str]] | None = None
    # The names that one row stands for, which a page can unfold.
    folded: list[str] = field(default_factory=list)
    # For looking things up, so a terminal leaves it out.
    is_long: bool = False


@dataclass(frozen=True)
class Note:
    finding: Finding
    where: str = ""
    explains: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    # A command that sends the request again.
    curl: str | None = None

    @classmethod
    def of(cls, cause: Cause, curl: str | None = None) -> "Note":
        return cls(cause.finding, ", ".join(cause.checks), cause.symptoms, cause.others, curl)


@dataclass(frozen=True)
class Case:
    """One line of a CI's test report."""

    name: str
    status: str
    detail: str = ""
    seconds: float = 0
    replica: str | None = None


@dataclass
class View:
    title: str
    lead: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    # On a terminal, one line after the verdict and the tier, in place of the title and the lead.
    headline: str = ""
    # How many causes each owner has. It is shown before them.
    owners: str = ""
    # What the verdict does not cover. Every format for people shows it.
    caveat: str = ""

    def add_table(self, title: str, header: list[str], rows: list[list[str]]) -> None:
        if rows:
            self.tables.append(Table(title, header, rows))


class _AboutAServe(Protocol):
    base_url: str
    model: str | None
    serve: Identity
    simulated: bool


def describe_serve(result: _AboutAServe) -> str:
    engine = " ".join(filter(None, [result.serve.engine, result.serve.version]))
    if result.simulated:
        engine = "the simulator"
    model = result.model or "the serve"
    return (
        f"{model} on {engine} at {result.base_url}" if engine else f"{model} at {result.base_url}"
    )


def describe_left_out(left_out: Mapping[str, LeftOut]) -> str:
    by_date: dict[str, list[str]] = {}
    for check, omitted in left_out.items():
        by_date.setdefault(moment(omitted.since), []).append(omitted.describe(check))
    listed = "; ".join(f"{', '.join(checks)}, since {since}" for since, checks in by_date.items())
    return f"Left out because the serve has users: {listed}. Use --allow-busy to run them."


def count_by_owner(causes: Sequence[Finding], engine: str | None = None) -> str:
    def owner_of(found: Finding) -> str:
        if (code := catalogue().get(found.code)) is None:
            return "other"
        if found.trigger and code.fix_is_a_guess:
            return "engine"
        return code.owner_on.get(engine or "", code.owner)

    counts = Counter(map(owner_of, causes))
    told = ", ".join(f"{owner} {count}" for owner, count in counts.most_common())
    return told and f"Causes by owner: {told}."


def label(status: str, is_waived: bool) -> str:
    return "waived" if is_waived and status == "pass" else status


def moment(when: datetime) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def figure(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def milliseconds(value: float | None) -> str:
    if value is None:
        return "withheld"
    return f"{figure(value / 1000)} s" if value >= 1000 else f"{figure(value)} ms"


def amount(name: str, value: float | None) -> str:
    """A metric's value in the unit that its name implies."""
    if name.endswith("_rate"):
        return "unknown" if value is None else f"{value:.2%}"
    return figure(value) if name.endswith("_per_s") else milliseconds(value)


def interval(each: Estimate) -> str:
    if each.low is None:
        return "too few requests" if each.value is None else ""
    return f"{amount(each.name, each.low)} to {amount(each.name, each.high)}"
