"""The person at the terminal during a promotion or a rollback."""

import os
import sys
from argparse import Namespace

import anyio

from ..evidence.promotion import Step
from ..evidence.run import Run
from ..evidence.store import Store
from ..promote.change import RouterChange
from ..report.progress import progress
from ..report.promotion import show_diff, show_receipt
from ..report.run import show_run
from ..report.terminal import Terminal, status
from .outcome import deliver, run_until_signal


class TerminalOperator:
    progress = staticmethod(progress)

    def __init__(self, args: Namespace) -> None:
        self._yes: bool = args.yes
        self._terminal = Terminal(sys.stderr if args.json else sys.stdout)

    def step_ended(self, step: Step) -> None:
        self._terminal.line(f"{step.name:<14}", status(step.status), f"  {step.detail}", wrap=False)

    def gate_ended(self, run: Run) -> None:
        self._terminal.line()
        show_run(self._terminal, run)

    async def confirm(self, question: str, diff: str | None) -> bool | None:
        if diff is not None:
            self._terminal.line()
            show_diff(self._terminal, diff)
            self._terminal.line()
        if self._yes:
            return True
        if not sys.stdin or not sys.stdin.isatty():
            return None
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        # Tenants are still being watched while the person reads.
        await anyio.wait_readable(sys.stdin.fileno())
        return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")


def carry_out(args: Namespace, change: RouterChange, store: Store) -> int:
    # A dropped ssh session must not leave a promotion half done.
    signalled = run_until_signal(change.run, hang_up_too=True)
    kept = None if args.dry_run else store
    return deliver(args, change.receipt, show_receipt, store=kept, signalled=signalled)
