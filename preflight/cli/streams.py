"""The output streams. A reader that leaves early, as `head` does, must not change a command."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from ..report.text import printable

# A closed pipe or socket, a terminal that hung up, and a descriptor that is not open for writing.
_READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF)


def complain(message: str) -> None:
    print(f"preflight: {printable(message)}", file=sys.stderr)


class _Output:
    """A text stream that discards everything from its first failed write on."""

    def __init__(self, stream: TextIO, *, has_result: bool) -> None:
        self._stream = stream
        self._has_result = has_result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._guarded():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self._stream.flush()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python flushes again at exit, and would exit with 120 if that failed.
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            # A result that a full disk lost is still an error.
            if self._has_result and error.errno not in _READER_GONE:
                raise


@contextmanager
def forgiving_output() -> Iterator[None]:
    with ExitStack() as stack:
        for given, redirect in ((sys.stderr, redirect_stderr), (sys.stdout, redirect_stdout)):
            # It is None if the process started with it closed.
            stream = given or stack.enter_context(open(os.devnull, "w"))
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
            output = _Output(stream, has_result=redirect is redirect_stdout)
            stack.enter_context(redirect(cast(TextIO, output)))
        yield
