"""Progress on stderr: a live line on a terminal, plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .terminal import Terminal
from .text import printable


@contextmanager
def progress(describe: Callable[[], str]) -> Iterator[Callable[[str], None]]:
    """`describe` is polled for the live line. What is yielded prints a finished step."""
    terminal = Terminal(sys.stderr)

    def step(text: str) -> None:
        terminal.line((text, "dim"))

    if not terminal.live:
        yield step
        return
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
        yield step
