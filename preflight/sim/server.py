"""Run an ASGI app, usually the simulator, on a real socket."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from ..errors import UsageError
from .app import make_app
from .engine import SimEngine
from .faults import require_known
from .settings import SimSettings


@contextmanager
def listening(app: ASGIApp, port: int = 0, host: str = "127.0.0.1") -> Iterator[str]:
    """Serve from a thread, and yield the base URL. Port 0 takes a free one."""
    try:
        listener = socket.create_server((host, port), backlog=4096)
    except (OSError, OverflowError) as error:
        raise UsageError(f"can't listen on {host}:{port}: {error}") from None
    # Small writes must not wait for an acknowledgement: that would add 40 ms to a reply.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(app, log_level="critical", lifespan="off", timeout_graceful_shutdown=0)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    url = f"http://{host}:{listener.getsockname()[1]}/v1"
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()
        listener.close()


@contextmanager
def simulate(settings: SimSettings, port: int = 0, host: str = "127.0.0.1") -> Iterator[str]:
    require_known(settings.faults)
    with listening(make_app(SimEngine(settings)), port, host) as url:
        yield url
