"""Serve a watcher's routes in the event loop that runs its probes."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
import uvicorn
from starlette.types import ASGIApp

from ..errors import UsageError

DEFAULT_ADDRESS = "127.0.0.1:9477"


def parse_address(listen: object) -> tuple[str, int]:
    """Parse HOST:PORT, or a port alone, which means loopback."""
    match = re.fullmatch(r"(?:(?:\[([\w:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", str(listen).strip())
    if not match or int(match[3]) > 65535:
        raise ValueError(f"expected HOST:PORT, such as {DEFAULT_ADDRESS} or 0.0.0.0:9477")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The signals belong to our caller.


@asynccontextmanager
async def serving(app: ASGIApp, host: str, port: int) -> AsyncIterator[str]:
    """Serve until the block ends, and yield the URL. Port 0 takes a free one."""
    is_ipv6 = ":" in host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise UsageError(f"`listen`: can't listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
    options = uvicorn.Config(
        app, log_config=None, log_level="error", lifespan="off", timeout_graceful_shutdown=1
    )
    server = _Server(options)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield url
    finally:
        server.should_exit = True
        with listener, anyio.CancelScope(shield=True):
            await task
