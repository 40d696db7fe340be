"""Progress on stderr: a live line on a terminal, plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from .terminal import Terminal
from .text import printable

LINE_EVERY_S = 30.0


@contextmanager
def progress(describe: Callable[[], str]) -> Iterator[Callable[[str], None]]:
    """`describe` is polled for what is going on. What is yielded prints a finished step."""
    terminal = Terminal(sys.stderr)

    def step(text: str) -> None:
        terminal.line((text, "dim"))

    with _live_line(terminal, describe) if terminal.live else _plain_lines(step, describe):
        yield step


@contextmanager
def _plain_lines(step: Callable[[str], None], describe: Callable[[], str]) -> Iterator[None]:
    began, ended = time.monotonic(), threading.Event()

    def tell() -> None:
        with suppress(OSError):  # Whoever read the lines may have left.
            while not ended.wait(LINE_EVERY_S):
                step(f"after {timedelta(seconds=round(time.monotonic() - began))}, {describe()}")

    (thread := threading.Thread(target=tell)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def _live_line(terminal: Terminal, describe: Callable[[], str]) -> Iterator[None]:
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")

    def render() -> Spinner:
        spinner.update(text=Text(printable(describe()), no_wrap=True))
        return spinner

    with Live(
        console=terminal.console, get_renderable=render, transient=True, redirect_stdout=False
    ):
        yield
