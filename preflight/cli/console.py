"""The observer at a terminal, which also hands the result over."""

import json
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio

from ..errors import UsageError
from ..evidence.codes import GIVEN, Code
from ..evidence.document import ALL_TIERS, EXIT_CODES, Document
from ..evidence.files import require_writable
from ..evidence.kinds import parts_of
from ..evidence.observer import Observer
from ..evidence.privacy import without_prompts
from ..evidence.promotion import Receipt, Step
from ..evidence.replay import Replay
from ..evidence.run import Run, Runs
from ..evidence.store import Store, encode, write
from ..report import FORMATS
from ..report.formats import Report, write_reports
from ..report.progress import progress
from ..report.terminal import Terminal, status
from ..report.views import show_view
from ..report.views.gate import not_checked
from .signals import Signals
from .streams import complain

T = TypeVar("T")


class Console(Observer):
    def __init__(self, flags: dict[str, Any], spell: Callable[[str], str] = str) -> None:
        """Take the flags that are about output, and remove them from `flags`."""
        self.out, self.err = Terminal(), Terminal(sys.stderr)
        self.signals = Signals()
        # The paths of --output and of the reports, by flag.
        self.files = {name: flags.pop(name) for name in ("output", *FORMATS) if name in flags}
        for path in self.files.values():
            require_writable(path)
        self.show_prompts = flags.pop("show_prompts", False)
        self._as_json = flags.pop("json", False)
        self._spell = spell
        # With --json, stdout has the result and nothing else.
        self._steps = self.err if self._as_json else self.out
        self._result: Document | None = None
        self._store = Store(Path())
        self._plan: Sequence[str] | None = None
        self._replay_flags: list[str] = []
        # A replay sends a key to no URL that only the evidence names.
        has_key = "config" in flags or Path("preflight.toml").exists()
        for name in ("config", "api_key_env", "timeout", *(["base_url"] if has_key else [])):
            if name in flags:
                self._replay_flags += [f"--{name.replace('_', '-')}", str(flags[name])]

    def keep_inputs(self, *inputs: str | Path | None) -> None:
        """Refuse to overwrite an input, since the serve that it was recorded from may be gone."""
        read = {Path(path).resolve() for path in inputs if path}
        for name, path in self.files.items():
            if path.is_file() and path.resolve() in read:
                raise UsageError(f"`{name}` would overwrite {path}, which this command reads")

    def began(self, result: Document, evidence_dir: Path) -> None:
        self.signals.defer()
        self._result, self._store = result, Store(evidence_dir)

    def planned(self, lines: Sequence[str]) -> None:
        self._plan = lines

    def warn(self, message: str) -> None:
        complain(f"warning: {self._spell(message)}")

    def tell(self, message: str) -> None:
        self.err.line((message, "dim"))

    def progress(self, describe: Callable[[], str]) -> AbstractContextManager[object]:
        return progress(self.err, describe)

    def gate_ended(self, run: Run) -> None:
        self._steps.line()
        show_view(self._steps, run)
        self._show_replay(self._steps, self._report(run))
        _show_not_checked(self._steps, run)

    def step_ended(self, step: Step) -> None:
        self._steps.line(f"{step.name:<14}", status(step.status), f"  {step.detail}", wrap=False)

    def proposed(self, diff: str) -> None:
        self._steps.line()
        self._steps.diff(diff)
        self._steps.line()

    async def confirm(self, question: str) -> bool | None:
        if not sys.stdin or not sys.stdin.isatty():
            return None
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        # Tenants are still being watched while the person reads.
        await anyio.wait_readable(sys.stdin.fileno())
        return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")

    def call(self, function: Callable[..., Awaitable[T]], *args: Any, **flags: Any) -> T | None:
        """Call an API function. Return None if a signal cancelled it."""
        return self.signals.run(partial(function, *args, observer=self, **flags))

    def run(self, function: Callable[..., Awaitable[Document]], *args: Any, **flags: Any) -> int:
        self.call(function, *args, **flags)
        return self.deliver()

    def deliver(self) -> int:
        """Write --output and the reports, print the result, and return the exit code."""
        if self._plan is not None:
            self._show_plan(self._plan)
            return 0
        if (result := self._result) is None:
            return self.signals.exit_code or EXIT_CODES["inconclusive"]
        # `run` and `replay` debug a case, which takes the answer that it got.
        is_shown = self.show_prompts or isinstance(result, Run | Runs | Replay)
        printed = result if is_shown else without_prompts(result)
        # A full disk must not hide what has been done, nor a closed pipe lose the files.
        try:
            if output := self.files.get("output"):
                write(output, result)
            reports = {name: self.files.get(name) for name in FORMATS}
            write_reports(self._report(result), reports)
        finally:
            if self._as_json:
                sys.stdout.write(encode(printed).decode())
            else:
                self._show(printed)
        return self.signals.exit_code or EXIT_CODES[result.verdict]

    def show_report(self, report: Report) -> None:
        if not self.files and len(report.parts) > 1:
            self._show_headline(report)
        for why in report.passed_over:
            self.out.line(status("warning"), f" passed over {why}")
        if not self.files:
            for document in [*report.documents, *report.appendix]:
                show_view(self.out, document)
            self._show_replay(self.out, report)
        for path in self.files.values():
            self.out.line(f"wrote {path}", wrap=False)

    def show_code(self, code: Code) -> None:
        self.out.line((code.name, "bold"), f" ({code.effect}; owner: {code.owner})")
        self.out.line(code.meaning, indent=2)
        self.out.line("Fix: ", code.fix, indent=2)
        for engine, fix in code.engines.items():
            self.out.line(f"On {engine}: ", fix, indent=2)
        for key, fix in code.given.items():
            self.out.line(f"Where {GIVEN[key]}: ", fix, indent=2)

    def _show_plan(self, lines: Sequence[str]) -> None:
        for name in self.files:
            self.warn(f"`{name}` has no effect: a dry run has no result")
        if self._as_json:
            print(json.dumps({"kind": "dry-run", "plan": lines}, indent=2))
            return
        for line in [*lines, "This was a dry run: nothing was sent."]:
            self.out.line(line)

    def _report(self, result: Document) -> Report:
        report = Report([result], self._store, replay_flags=self._replay_flags)
        return report.showing(self.show_prompts)

    def _show_replay(self, terminal: Terminal, report: Report) -> None:
        for command in filter(None, map(report.replay_command, report.parts)):
            terminal.line("Replay: ", command, wrap=False)

    def _show_headline(self, report: Report) -> None:
        self.out.line(status(report.verdict), "  ", report.headline)
        self.out.line()

    def _show(self, result: Document) -> None:
        if result.tier == ALL_TIERS and hasattr(result, "tiers"):
            self._show_headline(Report([result]))
        if isinstance(result, Receipt):
            self.out.line()
            # Its steps were shown as they ended.
            show_view(self.out, result, tables=False)
        elif isinstance(result, Runs):
            for run in parts_of(result):
                show_view(self.out, run)
                self.out.line((str(self._store.path(run)), "dim"), wrap=False)
                _show_not_checked(self.out, run)
                self.out.line()
        else:
            show_view(self.out, result)
        self._show_replay(self.out, self._report(result))
        path = self._store.path(result)
        is_kept = result.run_id and path.exists()
        self.out.line(status(result.verdict), f"  {path}" if is_kept else "", wrap=False)
        _show_not_checked(self.out, result)


def _show_not_checked(terminal: Terminal, result: Document) -> None:
    if isinstance(result, Run) and (line := not_checked(result)):
        terminal.line((line, "dim"), wrap=False)


class DemoConsole(Console):
    _STORIES = {
        "healthy": "A healthy serve",
        "broken": "A serve that cuts long prompts and has the wrong tool parser",
    }

    def began(self, result: Document, evidence_dir: Path) -> None:
        super().began(result, evidence_dir)
        self.out.line((f"== {self._STORIES[result.tier]} (simulated)", "bold"))

    def gate_ended(self, run: Run) -> None:
        self._show(run)
        self.out.line()
