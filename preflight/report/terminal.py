"""Lines, tables and findings on a terminal or in a pipe."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from ..evidence.codes import catalogue
from ..evidence.document import Finding
from .text import printable

Piece = str | tuple[str, str]
_MOST_OTHERS = 9
_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
_STYLES |= {"warning": "yellow", "waived": "yellow"}
_DIFF_STYLES = {"+": "green", "-": "red"}


def status(word: str) -> Piece:
    return word.upper(), _STYLES.get(word, "dim")


class Terminal:
    """Everything printed goes through `line`, where nothing is read as markup or an escape."""

    def __init__(self, stream: TextIO | None = None) -> None:
        stream = stream or sys.stdout
        dumb = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self.live = stream.isatty() and not dumb
        self.console = Console(file=stream, force_terminal=self.live, highlight=False)

    def line(self, *pieces: Piece, indent: int = 0, wrap: bool = True) -> None:
        text = Text()
        for piece in pieces:
            words, style = (piece, "") if isinstance(piece, str) else piece
            text.append(printable(words), style)
        if self.live and wrap:
            self.console.print(Padding(text, (0, 0, 0, indent), expand=False))
        else:
            self.console.print(Text(" " * indent) + text, soft_wrap=True)

    def table(self, rows: Sequence[Sequence[Piece]], *, header: Sequence[str] = ()) -> None:
        rows = [[(title, "dim") for title in header], *rows] if header else rows
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            pieces: list[Piece] = []
            for cell, width in zip(row[:-1], widths, strict=False):
                pieces += [cell, " " * (width - _width(cell) + 2)]
            self.line(*pieces, row[-1], wrap=False)

    def finding(
        self,
        finding: Finding,
        where: str = "",
        *,
        explains: Sequence[str] = (),
        others: Sequence[str] = (),
        curl: str | None = None,
    ) -> None:
        self.line(
            status(finding.label), " ", (finding.code, "bold"), f" ({where})" if where else ""
        )
        for message in [finding.message, *others[:_MOST_OTHERS]]:
            self.line("Seen: ", message, indent=2)
        if len(others) > _MOST_OTHERS:
            self.line(f"And {len(others) - _MOST_OTHERS} more, which the evidence has.", indent=2)
        if finding.waived:
            self.line("Reason: ", finding.waived, indent=2)
            return
        if known := catalogue().get(finding.code):
            self.line("Means: ", known.meaning, indent=2)
        self.line("Fix: ", finding.fix, indent=2)
        if explains:
            self.line("Also explains: ", ", ".join(explains), indent=2)
        if curl:
            self.line("Repeat: ", (curl, "dim"), indent=2, wrap=False)

    def findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.finding(finding)
            self.line()

    def diff(self, diff: str) -> None:
        for line in diff.split("\n") if diff else ["The two configs are the same."]:
            self.line((line.expandtabs(), _DIFF_STYLES.get(line[:1], "")), wrap=False)


def _width(cell: Piece) -> int:
    return len(printable(cell if isinstance(cell, str) else cell[0]))
