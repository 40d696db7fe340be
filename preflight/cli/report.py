"""preflight report"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import UsageError, suggest
from ..evidence.kinds import read_any
from ..evidence.store import Store
from ..report.formats import Report, whole_history, write_reports
from ..report.terminal import Terminal, status
from ..report.views import show_view
from . import flags


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="one result; default: the whole history")
    add("--tier", action="extend", nargs="+", metavar="NAME", help="the history of these tiers")
    flags.add_config(parser)
    flags.add_formats(parser)


def main(args: Namespace) -> int:
    _, store = flags.open_config(args)
    outputs = {name: path for name in flags.FORMATS if (path := getattr(args, name))}
    if args.file and args.tier:
        raise UsageError("give a FILE or --tier, not both")
    if args.file and args.file.resolve() in map(Path.resolve, outputs.values()):
        raise UsageError(f"the report would overwrite {args.file}")
    report = _of_file(args.file, store) if args.file else _of_tiers(args.tier, store)
    write_reports(report, outputs)
    terminal = Terminal()
    if not outputs and len(report.parts) > 1:
        terminal.line(status(report.verdict), "  ", report.headline)
        terminal.line()
    for why in report.passed_over:
        terminal.line(status("warning"), f" passed over {why}")
    for document in () if outputs else [*report.documents, *report.appendix]:
        show_view(terminal, document)
    for path in outputs.values():
        terminal.line(f"wrote {path}", wrap=False)
    return 0


def _of_file(path: Path, store: Store) -> Report:
    document = read_any(path)
    # Its requests lie in its own run's folder, wherever that evidence folder has been moved to.
    above = (Store(folder) for folder in path.resolve().parents[1:3])
    return Report([document], next((s for s in above if s.path(document).exists()), store))


def _of_tiers(names: list[str] | None, store: Store) -> Report:
    known = store.tiers()
    for name in set(names or ()) - set(known):
        raise UsageError(f"{store.root} holds nothing of a tier {name!r}; {suggest(name, known)}")
    report = whole_history(store, list(dict.fromkeys(names or known)))
    if not report.documents:
        why = next(iter(report.passed_over), "it holds no finished run")
        raise UsageError(f"{store.root} has nothing to report: {why}")
    return report
