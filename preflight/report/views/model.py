"""What there is to say about a result, in no particular format."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from ...evidence.document import Finding
from ...evidence.latency import Estimate
from ...evidence.run import Cause


class Mark(str):
    """A cell that holds a status."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Note:
    finding: Finding
    where: str = ""
    explains: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, cause: Cause) -> "Note":
        return cls(cause.finding, ", ".join(cause.checks), cause.symptoms, cause.others)


@dataclass(frozen=True)
class Case:
    """One line of a CI's test report."""

    name: str
    status: str
    detail: str = ""
    seconds: float = 0


@dataclass
class View:
    title: str
    lead: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)

    def add_table(self, title: str, header: list[str], rows: list[list[str]]) -> None:
        if rows:
            self.tables.append(Table(title, header, rows))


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
