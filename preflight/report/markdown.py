"""Markdown, for a pull request or a job summary."""

import re
from collections.abc import Iterator

from ..evidence.document import Document
from .formats import Report
from .text import printable
from .views import view_of
from .views.model import Mark, moment

# Words that no Markdown flavour links, formats or notifies anyone of. All else goes in a code span.
_INERT = re.compile(r"(?:[A-Za-z0-9 ,()%/+=';]|[.:](?= |$)|(?<=\d)[.:]|(?<=\w)[-_](?=[^\W_]))*")


def render(report: Report) -> str:
    is_one = len(report.parts) == 1 and report.parts[0].verdict == report.verdict
    lines = [] if is_one else [f"# {report.verdict.upper()}", "", _text(report.headline), ""]
    lines += [line for document in report.parts for line in _section(document, report)]
    lines += [f"- Passed over: {_text(why)}" for why in report.passed_over]
    return "\n".join(lines).rstrip() + "\n"


def _section(document: Document, report: Report) -> Iterator[str]:
    view = view_of(document)
    yield from (f"## {document.verdict.upper()}: {_text(view.title)}", "")
    yield from (
        f"- {_text(line)}"
        for line in [*view.lead, view.owners, view.caveat, moment(document.started_at)]
        if line
    )
    yield ""
    for note in view.notes:
        found = note.finding
        where = f" ({_text(note.where)})" if note.where else ""
        yield from (f"**{found.label.upper()}** {code_span(found.code)}{where}", "")
        yield from (f"- Seen: {_text(message)}" for message in [found.message, *note.others])
        yield f"- Reason: {_text(found.waived)}" if found.waived else f"- Fix: {_text(found.fix)}"
        yield ""
    if command := report.replay_command(document):
        yield from (f"Replay: {code_span(command)}", "")
    for table in view.tables:
        yield from (f"**{table.title}**", "", _row(table.header), "|" + "---|" * len(table.header))
        yield from map(_row, table.rows)
        yield ""


def _row(cells: list[str]) -> str:
    shown = (cell.upper() if isinstance(cell, Mark) else _text(cell) for cell in cells)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in shown) + " |"


def _text(text: str) -> str:
    return text.strip() if _INERT.fullmatch(text) else code_span(text)


def code_span(text: str) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
