"""Send an answer over HTTP: properly, or in one of the ways that networks and proxies fail."""

import asyncio
import json
from collections.abc import AsyncIterator

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .engine import SimEngine
from .exchange import Exchange

_HTML = "<html><body><h1>Please sign in</h1></body></html>"
_TRICKLE_S = 0.05
_SHARED_EVENTS = (1, 4)
_CLOSING_EVENTS = 3
_BUFFERED_S = 0.05


class Delivery(Response):
    def __init__(self, engine: SimEngine, exchange: Exchange) -> None:
        super().__init__()
        self._engine = engine
        self._exchange = exchange
        self._has_ended = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with anyio.create_task_group() as group:

            async def abort_when_the_client_leaves() -> None:
                while (await receive())["type"] != "http.disconnect":
                    pass
                if not self._has_ended:
                    self._engine.note_cancelled(self._exchange)
                group.cancel_scope.cancel()

            if self._exchange.delivery != "deaf":
                group.start_soon(abort_when_the_client_leaves)
            await self._send(send)
            group.cancel_scope.cancel()

    async def _send(self, send: Send) -> None:
        kind = b"text/event-stream" if self._exchange.streamed else b"application/json"
        head = {"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]}
        started = False
        async for piece in self._pieces():
            if not started:
                started = True
                await send(head)
            await send({"type": "http.response.body", "body": piece.encode(), "more_body": True})
        self._has_ended = True
        # Returning from an unfinished response makes the server drop the connection.
        if self._exchange.delivery != "reset":
            await send({"type": "http.response.body", "body": b""})

    async def _pieces(self) -> AsyncIterator[str]:
        exchange = self._exchange
        events = self._engine.generate(exchange)
        if exchange.streamed and exchange.delivery in ("normal", "deaf"):
            async for event in events:
                yield event
            return
        if exchange.delivery == "crossed":
            async for event in self._crossed(events):
                yield event
            return
        body = "".join([event async for event in events]) or json.dumps(exchange.whole)
        match exchange.delivery:
            case "html":
                yield _HTML
            case "reset":
                yield body[: len(body) // 2]
            case "trickle":
                while True:
                    yield ":\n" if exchange.streamed else " "
                    await asyncio.sleep(_TRICKLE_S)
            case "endless":
                while True:
                    yield "a" * 65536
                    await asyncio.sleep(0)
            case _:
                yield body

    async def _crossed(self, events: AsyncIterator[str]) -> AsyncIterator[str]:
        """Two early events wait in a buffer that all streams share, and the newest comes out."""
        shared, index = self._engine.shared_buffer, 0
        async for event in events:
            if index in _SHARED_EVENTS and index < len(self._exchange.events) - _CLOSING_EVENTS:
                shared.append(event)
                await asyncio.sleep(_BUFFERED_S)
                yield shared.pop()
            else:
                yield event
            index += 1
