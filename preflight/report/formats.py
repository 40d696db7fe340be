"""A report, and the files that it can be written as."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path

from ..evidence.capacity import Capacity
from ..evidence.document import WORST_FIRST, Document, Verdict, worst
from ..evidence.files import write_atomic
from ..evidence.history import History, read_history
from ..evidence.kinds import parts_of
from ..evidence.latency import Bench, Canary
from ..evidence.nightly import Night, Nightly
from ..evidence.privacy import PRIVATE_MODE, without_prompts
from ..evidence.run import Run
from ..evidence.soak import Soak
from ..evidence.store import Store, UnreadableError, read
from ..evidence.watch import Watch


@dataclass
class Report:
    documents: list[Document]
    # Where the documents' requests and their tiers' earlier nights are kept.
    store: Store | None = None
    known_histories: list[History] | None = None
    passed_over: list[str] = field(default_factory=list)
    # Shown to people, and no part of the verdict: a grid that found its edge is no bad night.
    appendix: list[Document] = field(default_factory=list)
    # What a replay needs to reach the serve as this command did.
    replay_flags: Sequence[str] = ()
    show_prompts: bool = False

    def showing(self, prompts: bool) -> "Report":
        """Return the report with the text of the user's own rows, or with the rows only cited."""
        documents = self.documents if prompts else [*map(without_prompts, self.documents)]
        return replace(self, documents=documents, show_prompts=prompts)

    def replay_command(self, part: Document) -> str:
        """Return the command that replays a failure, or "" if there is no failed run on disk."""
        if isinstance(part, Soak) and part.faults and part.run_id and self.store:
            words = [str(self.store.folder(part)), "--shrink", *self.replay_flags]
            return shlex.join(["preflight", "replay", *words])
        if isinstance(part, Watch):
            return next((cause.replay for cause in part.causes if cause.replay), "")
        if not (isinstance(part, Run | Night) and part.causes and part.run_id and self.store):
            return ""
        if not ((folder := self.store.folder(part)) / Run.FILE_NAME).exists():
            return ""
        return shlex.join(["preflight", "replay", str(folder), *self.replay_flags])

    @property
    def parts(self) -> list[Document]:
        return [part for document in self.documents for part in parts_of(document)]

    @property
    def headline(self) -> str:
        """Return the tiers, listed by verdict."""
        named = {
            verdict: ", ".join(dict.fromkeys(p.tier for p in self.parts if p.verdict == verdict))
            for verdict in WORST_FIRST
        }
        return "; ".join(f"{verdict}: {tiers}" for verdict, tiers in named.items() if tiers)

    @property
    def verdict(self) -> Verdict:
        return worst(document.verdict for document in self.documents)

    @cached_property
    def histories(self) -> list[History]:
        if self.known_histories is not None or self.store is None:
            return self.known_histories or []
        nights = (document for document in self.documents if isinstance(document, Nightly))
        return [
            read_history(self.store, night.tier) for summary in nights for night in summary.tiers
        ]


def whole_history(store: Store, tiers: list[str]) -> Report:
    """Report each tier's newest night, any gate run since, and its earlier history."""
    histories = [read_history(store, tier) for tier in tiers]
    report = Report([], store, histories)

    def opened(kind: type[Document], path: Path) -> list[Document]:
        try:
            return [read(kind, path)] if path.exists() else []
        except UnreadableError as error:
            report.passed_over.append(str(error))
            return []

    for history in histories:
        report.passed_over += history.unreadable.values()
        report.documents += history.nights[-1:]
        standing = history.standing_run()
        if standing is not None and standing not in history.nights:
            report.documents += opened(Run, store.folder(standing) / Run.FILE_NAME)
        for kind in (Canary, Capacity, Bench):
            report.appendix += opened(kind, store.newest_path(kind, history.tier))
    if not report.documents:
        report.documents, report.appendix = report.appendix, []
    return report


def write_reports(report: Report, paths: Mapping[str, Path | None]) -> None:
    """Write a file for each format in `paths`. A format is a module here with `render(report)`."""
    for name, path in paths.items():
        if path:
            text = import_module(f".{name}", __package__).render(report)
            is_private = report.show_prompts and name != "textfile"
            write_atomic(path, text.encode(), mode=PRIVATE_MODE if is_private else None)
