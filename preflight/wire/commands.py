"""Run a command from the config: an argument list, no shell, and a deadline."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio
import anyio.to_thread

from .untrusted import excerpt

LONGEST_OUTPUT = 64 * 1024


class CommandError(Exception):
    def __init__(self, what: str, output: str = "") -> None:
        super().__init__(what)
        self.output = output

    def describe(self, mask: Callable[[str], str] = str) -> str:
        said = excerpt(" ".join(mask(self.output).split()), 300)
        return f"{self}: {said}" if said else str(self)


async def run_command(command: Sequence[str], folder: Path, timeout: float) -> str:
    """Return the command's stdout. Errors name only the program: an argument may be a secret."""
    # Files, not pipes: a daemon that the command starts would hold a pipe open for ever.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        try:
            process = await anyio.to_thread.run_sync(
                lambda: subprocess.Popen(
                    command,
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=errors,
                    start_new_session=True,
                )
            )
        except OSError as error:
            raise CommandError(f"{command[0]} could not be run: {error.strerror}") from None
        try:
            with anyio.move_on_after(timeout) as scope:
                while process.poll() is None:
                    await anyio.sleep(0.01)
        finally:
            if process.poll() is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        said, complained = (
            os.pread(file.fileno(), LONGEST_OUTPUT, 0).decode(errors="replace")
            for file in (out, errors)
        )
    if scope.cancelled_caught:
        raise CommandError(f"{command[0]} had not ended after {timeout:.3g} s", complained)
    if process.returncode:
        raise CommandError(f"{command[0]} exited with {process.returncode}", complained or said)
    return said
