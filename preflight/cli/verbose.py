"""`-v`: the `preflight` logger on stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..report.text import printable


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A live progress line replaces sys.stderr, so it is looked up for each record.
        print(printable(self.format(record)), file=sys.stderr)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show only our own log, since httpx and openai would print headers and bodies unmasked."""
    logger, handler = logging.getLogger("preflight"), _StderrHandler()
    layout = "%(asctime)s.%(msecs)03d %(name)s: %(message)s"
    handler.setFormatter(logging.Formatter(layout, "%H:%M:%S"))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
