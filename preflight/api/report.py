"""Evidence as HTML, JUnit, Markdown or Prometheus text."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError, suggest
from ..evidence.document import Document
from ..evidence.files import require_writable
from ..evidence.kinds import read_any
from ..evidence.store import Store
from ..report.formats import Report, whole_history, write_reports
from .settings import open_config


def run_report(
    result: Document | Path | str | None = None,
    *,
    tier: Sequence[str] = (),
    html: Path | str | None = None,
    junit: Path | str | None = None,
    markdown: Path | str | None = None,
    textfile: Path | str | None = None,
    show_prompts: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
) -> Report:
    """Write reports of one result or its file; or of the history of some tiers, or of all.

    Rows of your own files are cited without their text, unless `show_prompts` is set.
    """
    _, store = open_config(config, evidence_dir)
    wanted = {"html": html, "junit": junit, "markdown": markdown, "textfile": textfile}
    outputs = {name: Path(path) for name, path in wanted.items() if path}
    for path in outputs.values():
        require_writable(path)
    if result is None:
        report = _of_tiers([tier] if isinstance(tier, str) else tier, store)
    elif tier:
        raise UsageError("give a FILE or `tier`, not both")
    elif isinstance(result, Document):
        report = Report([result], store)
    elif Path(result).resolve() in map(Path.resolve, outputs.values()):
        raise UsageError(f"the report would overwrite {result}")
    else:
        report = _of_file(Path(result), store)
    report = report.showing(show_prompts)
    write_reports(report, outputs)
    return report


def _of_file(path: Path, store: Store) -> Report:
    document = read_any(path)
    # Its requests lie in its own run's folder, wherever that evidence folder has been moved to.
    above = (Store(folder) for folder in path.resolve().parents[1:3])
    return Report([document], next((s for s in above if s.path(document).exists()), store))


def _of_tiers(names: Sequence[str], store: Store) -> Report:
    known = store.tiers()
    for name in set(names) - set(known):
        raise UsageError(f"{store.root} holds nothing of a tier {name!r}; {suggest(name, known)}")
    report = whole_history(store, list(dict.fromkeys(names or known)))
    # A night that holds prompts is private, and an older pass must not be shown in its place.
    for path in (path for history in report.histories for path in history.unreadable):
        if not os.access(path, os.R_OK):
            raise UsageError(f"can't read {path}; run `report` as the user who wrote it")
    if not report.documents:
        why = next(iter(report.passed_over), "it holds no finished run")
        raise UsageError(f"{store.root} has nothing to report: {why}")
    return report
