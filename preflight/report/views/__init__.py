"""Each kind of result as a view, which the terminal, Markdown, JUnit and HTML all render."""

from collections.abc import Callable
from typing import Any

from ...evidence.document import Document
from ...evidence.kinds import parts_of
from ...evidence.nightly import Night
from ...evidence.run import Run
from ..terminal import Terminal, status
from . import audit, capacity, evals, gate, latency, nightly, replay, soak, watch
from .model import Mark, Table, View, count_by_owner, describe_left_out
from .replicas import add_replicas

_VIEWS: dict[str, Callable[[Any], View]] = {
    "preflight": gate.run_view,
    "replay": replay.replay_view,
    "audit": audit.audit_view,
    "verify": gate.verification_view,
    "promotion": gate.receipt_view,
    "rollback": gate.receipt_view,
    "ledger": gate.ledger_view,
    "eval": evals.eval_view,
    "compare": evals.comparison_view,
    "bench": latency.bench_view,
    "canary": latency.canary_view,
    "pool": capacity.pool_view,
    "capacity": capacity.capacity_view,
    "soak": soak.soak_view,
    "nightly": nightly.night_view,
    "baseline": nightly.baseline_view,
    "watch": watch.watch_view,
}


def view_of(document: Document) -> View:
    view = _VIEWS[document.kind](document)
    if isinstance(document, Run | Night):
        add_replicas(view, document)
        if document.verdict == "fail":
            causes = [cause.finding for cause in document.causes]
            if isinstance(document, Night):
                causes += [found for found in document.findings if found.verdict == "fail"]
            view.owners = count_by_owner(causes, document.serve.engine)
        if document.left_out_parts:
            view.caveat = f"{view.caveat} {describe_left_out(document.left_out_parts)}".strip()
    if isinstance(document, Run | Night) and document.supports:
        rows = [[*row] for row in document.supports.items()]
        view.tables.append(Table("What it supports", ["feature", "support"], rows, is_long=True))
    return view


def show_view(terminal: Terminal, document: Document, *, tables: bool = True) -> None:
    """Print a result. Every command prints its result through this function."""
    for part in parts_of(document):
        view = view_of(part)
        if view.headline:
            terminal.line(status(part.verdict), " ", (part.tier, "bold"), f": {view.headline}")
        else:
            terminal.line((view.title, "bold"), "  ", status(part.verdict))
            for line in view.lead:
                terminal.line(line)
        for line in filter(None, [view.owners, view.caveat]):
            terminal.line(line)
        terminal.line()
        for note in view.notes:
            terminal.finding(
                note.finding, note.where, explains=note.explains, others=note.others, curl=note.curl
            )
            terminal.line()
        for table in view.tables if tables else ():
            if not table.is_long:
                _show_table(terminal, table)


def _show_table(terminal: Terminal, table: Table) -> None:
    rows = [
        [status(cell) if isinstance(cell, Mark) else cell for cell in row]
        for row in table.brief or table.rows
    ]
    if table.brief:
        terminal.table(rows)
    else:
        terminal.line((table.title, "bold"))
        terminal.table(rows, header=table.header)
    terminal.line()
