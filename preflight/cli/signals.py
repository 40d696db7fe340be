"""Run a command's work so that a signal cancels it, and it can tidy up."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from types import FrameType
from typing import TypeVar

import anyio

from ..errors import innermost

T = TypeVar("T")


class Signals:
    def __init__(self) -> None:
        self.numbers = [signal.SIGINT, signal.SIGTERM]
        # The first signal that arrives decides the exit code.
        self.exit_code: int | None = None
        self._is_deferred = False

    def defer(self) -> None:
        """Make signals wait for the work's next `await` from now on.

        Until now it stopped the work at once, which may be deep in reading a large file.
        """
        self._is_deferred = True

    def run(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Run the work. Return None if a signal cancelled it."""
        before = {number: signal.getsignal(number) for number in self.numbers}
        try:
            return anyio.run(self._cancellable, work, backend_options={"use_uvloop": True})
        except BaseExceptionGroup as group:
            raise innermost(group) from None
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    async def _cancellable(self, work: Callable[[], Awaitable[T]]) -> T | None:
        loop = asyncio.get_running_loop()

        def stop(number: int, _: FrameType | None) -> None:
            self.exit_code = self.exit_code or 128 + number
            if not self._is_deferred:
                raise _StoppedError
            if not loop.is_closed():
                loop.call_soon_threadsafe(scope.cancel)

        try:
            with anyio.CancelScope() as scope:
                for number in self.numbers:
                    signal.signal(number, stop)
                loop.call_soon(self.defer)
                return await work()
        except _StoppedError:
            pass
        finally:
            self.defer()
        return None


class _StoppedError(BaseException):
    """This is no Exception, so that nothing mistakes it for a fault of a file or a plugin."""
