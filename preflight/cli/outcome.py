"""Run a command's work under signals, and hand its result over."""

import asyncio
import json
import signal
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from ..errors import innermost
from ..evidence.document import ALL_TIERS, EXIT_CODES, Document
from ..evidence.files import write_atomic
from ..evidence.store import Store, encode
from ..report.terminal import Terminal, status
from .flags import FORMATS, warn_unused

T = TypeVar("T")
D = TypeVar("D", bound=Document)


def run_until_signal(
    work: Callable[[], Awaitable[object]], *, hang_up_too: bool = False
) -> int | None:
    """SIGINT and SIGTERM cancel the work, which then tidies up. Returns that signal's exit code."""
    code: int | None = None

    async def main() -> None:
        def stop(number: int) -> None:
            nonlocal code
            code = code or 128 + number
            scope.cancel()

        with anyio.CancelScope() as scope:
            for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * hang_up_too):
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
            await work()

    try:
        anyio.run(main, backend_options={"use_uvloop": True})
    except BaseExceptionGroup as group:
        raise innermost(group) from None
    return code


def result_of(work: Callable[[], Awaitable[T]]) -> T:
    """For work that has nothing to keep when a signal stops it."""
    results: list[T] = []

    async def collect() -> None:
        results.append(await work())

    if signalled := run_until_signal(collect):
        raise SystemExit(signalled)
    return results[0]


def dry_run(args: Namespace, *lines: str) -> int:
    warn_unused(args, ["output", *FORMATS], "a dry run has no result")
    if args.json:
        print(json.dumps({"kind": "dry-run", "plan": lines}, indent=2))
        return 0
    terminal = Terminal()
    for line in [*lines, "This was a dry run: nothing was sent."]:
        terminal.line(line)
    return 0


def deliver(
    args: Namespace,
    document: D,
    show: Callable[[Terminal, D], None] | None = None,
    *,
    store: Store | None = None,
    signalled: int | None = None,
) -> int:
    """Write --output and the reports, print the result, and return the exit code.

    A full disk must not hide what has been done, nor a closed pipe lose the files.
    """
    try:
        _write_files(args, document, store)
    finally:
        if args.json:
            sys.stdout.write(encode(document).decode())
        else:
            _show(document, show, store)
    return signalled or EXIT_CODES[document.verdict]


def _write_files(args: Namespace, document: Document, store: Store | None) -> None:
    if args.output:
        write_atomic(args.output, encode(document))
    # The gate's own output needs none of the other renderers, and starts sooner without them.
    if any(getattr(args, name) for name in FORMATS):
        from ..report.formats import Report, write_reports

        write_reports(Report([document], store), {name: getattr(args, name) for name in FORMATS})


def _show(document: D, show: Callable[[Terminal, D], None] | None, store: Store | None) -> None:
    terminal = Terminal()
    if document.tier == ALL_TIERS and hasattr(document, "tiers"):
        from ..report.formats import Report

        terminal.line(status(document.verdict), "  ", Report([document]).headline)
        terminal.line()
    if show is None:
        from ..report.views import show_view

        show = show_view
    show(terminal, document)
    is_kept = store and document.run_id and store.path(document).exists()
    terminal.line(
        status(document.verdict),
        f"  {store.path(document)}" if store and is_kept else "",
        wrap=False,
    )
