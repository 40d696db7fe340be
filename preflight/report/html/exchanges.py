"""The requests and replies that show a failure."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson

from ...evidence.capacity import Capacity
from ...evidence.document import Document
from ...evidence.nightly import Night
from ...evidence.privacy import CASES
from ...evidence.promotion import Receipt
from ...evidence.run import Observation, Run, check_of
from ...evidence.soak import Soak
from ...evidence.store import Store, UnreadableError, read
from ...wire import untrusted
from ...wire.untrusted import excerpt

_LONGEST = 4000
_MOST_REPLICAS = 3


@dataclass(frozen=True)
class FailedRequest:
    title: str
    asked: str
    answered: str
    request: str = ""
    reply: str = ""
    curl: str | None = None


def failing_exchanges(
    document: Document, store: Store | None, show_prompts: bool
) -> list[FailedRequest]:
    folder = store.folder(document) if store else None
    if isinstance(document, Night) and document.causes and folder:
        with contextlib.suppress(UnreadableError):
            document = read(Run, folder / Run.FILE_NAME)
    if isinstance(document, Capacity):
        return [
            FailedRequest(
                f"{cell.name}, session {record.session}, {record.turn} turn: {record.status}",
                f"The planted {', '.join(record.expected)}",
                record.reply_excerpt,
            )
            for cell in document.cells
            for record in cell.records
            if not record.right
        ]
    if not isinstance(document, Run | Receipt | Soak):
        return []
    codes: dict[int, list[str]] = {}
    for found in document.findings() if isinstance(document, Run) else document.findings:
        for request in found.requests if found.verdict != "pass" else ():
            codes.setdefault(request, []).append(found.code)
    failing = (seen for seen in document.observations if seen.id in codes)
    exchanges = []
    for seen in _of_a_few(failing, codes):
        exchange = _exchange(seen, codes[seen.id], folder)
        if check_of(seen.check) == CASES and not show_prompts:
            cited = f"One of your cases, kept in {seen.request_file}."
            exchange = FailedRequest(
                exchange.title, cited, "Add --show-prompts to `preflight report`."
            )
        exchanges.append(exchange)
    return exchanges


def _of_a_few(failing: Iterable[Observation], codes: dict[int, list[str]]) -> Iterator[Observation]:
    """Yield each fault's requests on its first few replicas only, since hundreds may share it."""
    shown_on = defaultdict[str, set[str | None]](set)
    for seen in failing:
        replicas = shown_on[codes[seen.id][0]]
        if seen.replica in replicas or len(replicas) < _MOST_REPLICAS:
            replicas.add(seen.replica)
            yield seen


def _exchange(seen: Observation, codes: list[str], folder: Path | None) -> FailedRequest:
    request = _kept(folder, seen.request_file)
    if (parsed := untrusted.parse(request)) is not None:
        request = orjson.dumps(parsed, option=orjson.OPT_INDENT_2).decode()
    where = f" to {seen.replica}" if seen.replica else ""
    return FailedRequest(
        f"{seen.check}, request {seen.id}{where}{', streamed' * seen.streamed}: {', '.join(codes)}",
        seen.request_excerpt,
        seen.reply_excerpt or seen.error or "",
        excerpt(request, _LONGEST),
        excerpt(_kept(folder, seen.reply_file), _LONGEST),
        seen.curl,
    )


def _kept(folder: Path | None, name: str | None) -> str:
    """Read a kept request or reply. Evidence is untrusted, so no other folder is opened."""
    if not (folder and name):
        return ""
    with contextlib.suppress(OSError, ValueError):
        if (path := (folder / name).resolve()).parent == folder.resolve() / "requests":
            return path.read_text("utf-8", errors="replace")
    return ""
