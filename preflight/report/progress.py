"""Progress: a live line on a terminal, plain lines anywhere else."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from .terminal import Terminal
from .text import printable

LINE_EVERY_S = 30.0


def progress(terminal: Terminal, describe: Callable[[], str]) -> AbstractContextManager[None]:
    """Show progress while the context is open, by polling `describe`."""
    return _live_line(terminal, describe) if terminal.live else _plain_lines(terminal, describe)


@contextmanager
def _plain_lines(terminal: Terminal, describe: Callable[[], str]) -> Iterator[None]:
    began, ended = time.monotonic(), threading.Event()

    def tell() -> None:
        while not ended.wait(LINE_EVERY_S):
            elapsed = timedelta(seconds=round(time.monotonic() - began))
            terminal.line((f"after {elapsed}, {describe()}", "dim"))

    (thread := threading.Thread(target=tell)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def _live_line(terminal: Terminal, describe: Callable[[], str]) -> Iterator[None]:
    spinner = Spinner("dots")

    def render() -> Spinner:
        spinner.update(text=Text(printable(describe()), no_wrap=True))
        return spinner

    with Live(
        console=terminal.console, get_renderable=render, transient=True, redirect_stdout=False
    ):
        yield
