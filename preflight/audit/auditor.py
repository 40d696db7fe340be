"""Run one audit, from the rows of its logs to its findings."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from anyio.lowlevel import checkpoint

from ..errors import UsageError
from ..evals.request_log import RowFilter
from ..evidence.audit import Audit, Fault, Rate
from ..evidence.codes import depth_of, finding
from ..evidence.document import Finding, Verdict, verdict_of
from ..wire.untrusted import excerpt
from .entry import Entry, NotTheServesError
from .judge import Part, outliers, parts_over_limit
from .peers import Difference, Peers
from .rows import Row, joined_rows
from .tally import Cell, Example, Tally, sums, total
from .traits import HUNG_UP, REFUSED

_TOO_HIGH, _DIFFERS = "fault-rate-high", "backend-differs"
_ROWS_A_TURN = 200
_LONGEST_NAME = 100
# More than these shares of a log, a backend or a model leave it in doubt.
_MOST_UNREAD, _MOST_UNANSWERED = 0.2, 0.5
_FEWEST_FOR_DOUBT = 10
_AFTER_AN_OUTAGE = "Read that row's error, and find what changed then in the serves or the clients."


class Auditor:
    def __init__(
        self, result: Audit, logs: Sequence[Path], waived: Collection[str], *, quotes: bool
    ) -> None:
        """With `quotes`, the result has the message of each example, which quotes its reply."""
        self._result, self._logs, self._waived, self._quotes = result, logs, waived, quotes
        self._filter, self._tally = RowFilter(result.route), Tally()
        self._set_aside, self._peers = Counter[str](), Peers()
        self._rows = 0
        self._is_done = False

    def describe(self) -> str:
        return f"{self._rows:,} rows read"

    async def run(self) -> None:
        for row in joined_rows(self._logs, self._filter.skip):
            self._count(row)
            self._rows += 1
            if self._rows % _ROWS_A_TURN == 0:
                await checkpoint()
        names = ", ".join(map(str, self._logs))
        if not self._rows:
            why = self._filter.describe_skipped() or "it is empty"
            raise UsageError(f"{names}: no row can be read: {why}")
        self._filter.require_route(names)
        self._is_done = True

    def _count(self, row: Row) -> None:
        entry = Entry(row.fields)
        if not self._filter.selects(entry.route):
            return
        model = entry.route and excerpt(entry.route, _LONGEST_NAME)
        # Logs that name no backend may each be one serve's own.
        has_own_file = len(self._logs) > 1 and "custom_id" not in row.fields
        backend = entry.backend or (row.file if has_own_file else None)
        time = entry.time
        try:
            faults = [fault for fault in entry.faults() if fault.code not in self._waived]
        except NotTheServesError as reason:
            self._set_aside[str(reason)] += 1
            if str(reason) in (REFUSED, HUNG_UP):
                # A client may ask for any name, so only a backend's models are counted apart.
                self._tally.cell(backend, entry.backend and model, None, ()).unanswered += 1
        except ValueError as error:
            self._filter.skip(row.name, str(error))
            self._tally.cell(backend, model, None, ()).unread += 1
        else:
            cell = self._tally.cell(backend, model, time, entry.kinds)
            quoted = {code: excerpt(seen, 300) if self._quotes else "" for code, seen in faults}
            examples = {code: Example(row.name, seen) for code, seen in quoted.items()}
            cell.count(time, examples)
        example = {entry.refusal: Example(row.name, "")}
        self._peers.count(backend, backend and model, time, entry.traits, entry.sources, example)

    def conclude(self) -> Verdict:
        result, cells, limit = self._result, self._tally.cells, self._result.max_fault_rate
        whole = total(cells.values())
        result.graded, result.faulty = whole.graded, whole.faulty
        result.skipped, result.set_aside = dict(self._filter.skipped), dict(self._set_aside)
        result.period_hours = self._tally.period_s // 3600
        result.by_backend = _rates(sums(cells, lambda key: filter(None, [key.backend])))
        result.by_model = _rates(sums(cells, lambda key: filter(None, [key.model])))
        hours = sums(cells, lambda key: filter(None, [key.period]))
        result.by_hour = _rates({_hour(start): cell for start, cell in hours.items()})
        result.by_kind = _rates(sums(cells, lambda key: key.kinds))
        result.outliers = [*outliers(cells)]
        differences = () if _DIFFERS in self._waived else self._peers.differences(limit)
        findings = [*self._about_faults(whole), *self._about_gaps(whole)]
        findings += (finding(_DIFFERS, _describe_difference(found)) for found in differences)
        result.findings = sorted(findings, key=lambda f: (f.code != _TOO_HIGH, depth_of(f)))
        return verdict_of(result.findings)

    def _about_faults(self, whole: Cell) -> Iterator[Finding]:
        result, named = self._result, set[str]()
        for part, cell in parts_over_limit(self._tally.cells, result.max_fault_rate):
            seen = f"{cell.faulty:,} of {cell.graded:,} replies{_describe(part)} have a fault"
            limit = f"{cell.rate:.2%}, and the limit is {result.max_fault_rate:.2%}"
            yield finding(_TOO_HIGH, f"{seen}: {limit}")
            # A code that is far rarer than the commonest is not why this part fails.
            least = max(cell.codes.values()) / 10
            for code in sorted({c for c, count in cell.codes.items() if count >= least} - named):
                named.add(code)
                yield finding(code, self._cite(code, cell, part), effect="fails")
        for code in sorted(whole.codes.keys() - named):
            yield finding(code, self._cite(code, whole, Part()), effect="warns")

    def _cite(self, code: str, cell: Cell, part: Part) -> str:
        """Add an example of the code to the result, and return a message that names its row."""
        count, (row, message) = cell.codes[code], cell.examples[code]
        self._result.faults.append(Fault(code=code, replies=count, row=row, quote=message))
        return f"{count:,} of {cell.graded:,} replies{_describe(part)}, such as {row}"

    def _about_gaps(self, whole: Cell) -> Iterator[Finding]:
        if not self._is_done:
            yield finding("interrupted", f"it was stopped after {self._rows:,} rows")
        if count := self._filter.skipped.total():
            seen = f"{count:,} of the rows can't be graded: {self._filter.describe_skipped()}"
            yield finding("log-left-out", seen, fix="Check that the rest stands for your traffic.")
        whole.unread = count
        if outage := self._peers.outage():
            yield finding("audit-incomplete", _describe_difference(outage), fix=_AFTER_AN_OUTAGE)
        places = sums(self._tally.cells, lambda key: {Part(key.backend), Part(None, key.model)})
        for part, cell in (places | {Part(): whole}).items():
            rows = cell.graded + cell.unread + cell.unanswered
            if part != Part() and (rows < _FEWEST_FOR_DOUBT or not whole.graded):
                continue
            if cell.unread > _MOST_UNREAD * (cell.graded + cell.unread):
                seen = f"{cell.unread:,} of {rows:,} rows{_describe(part)} can't be graded"
            elif cell.unanswered > _MOST_UNANSWERED * rows:
                seen = f"{cell.unanswered:,} of {rows:,} requests{_describe(part)} were"
                seen += f" {REFUSED}, or {HUNG_UP}"
            elif not cell.graded:
                seen = "no row holds a reply of a serve"
            else:
                continue
            yield finding("audit-incomplete", seen)


def _rates(cells: dict[str, Cell]) -> list[Rate]:
    return [
        Rate(
            name=name, graded=cell.graded, faulty=cell.faulty, codes=dict(cell.codes.most_common())
        )
        for name, cell in sorted(cells.items())
    ]


def _hour(start: float) -> str:
    return f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M}"


def _describe_difference(difference: Difference) -> str:
    trait, part, cell, peers_rate, since = difference
    seen = f"{cell.faulty:,} of {cell.graded:,} {trait.among}{_describe(part)} {trait.did}"
    if peers_rate is not None:
        seen += f": {cell.rate:.2%}, against {peers_rate:.2%} on the other backends"
    if since:
        seen += f". That began at {_hour(since)} UTC"
    [(refusal, _)] = cell.codes.most_common(1)
    row = cell.examples[refusal].row
    return f"{seen}. The commonest is {refusal}, as in {row}" if refusal else f"{seen}. See {row}"


def _describe(part: Part) -> str:
    words = [
        part.kind,
        part.delivery,
        part.model and f"of {part.model}",
        part.backend and f"from {part.backend}",
        part.period and f"in the period from {_hour(part.period)} UTC",
    ]
    return "".join(f" {word}" for word in words if word)
