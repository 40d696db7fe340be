"""The transport of timed loads, whose bytes are only stamped and kept until the clock has stopped.

Through httpx, a chunk passes an HTTP parser, a task switch and the protocol's reader. Here it
costs two appends, which is what lets one process time hundreds of streams truly.
"""

import asyncio
from collections import deque
from functools import cache
from time import perf_counter
from urllib.parse import urlsplit

import h11

from .client import Client
from .exchange import Exchange
from .failures import connect_failure, endless, lost_connection
from .reply import Problem

_LAST_CHUNK = b"\r\n0\r\n\r\n"
# About 350 MB of chunks. A larger load is parsed as it arrives.
_MOST_DEFERRED_TOKENS = 1_000_000


class _Connection(asyncio.Protocol):
    def __init__(self, exchange: Exchange, *, deferred: bool) -> None:
        self.ended = asyncio.Event()
        self.exchange = exchange
        self._deferred = deferred
        self._chunks: list[bytes] = []
        self._times: list[float] = []
        self._room = exchange.largest
        self._http = h11.Connection(h11.CLIENT)
        self._read_to_end = False

    def request(self, headers: dict[str, str]) -> list[bytes]:
        # Nothing else may hold the content, or a load would keep every prompt in memory.
        content, self.exchange.content = self.exchange.content or b"", None
        head = h11.Request(
            method=self.exchange.reply.method,
            target=urlsplit(self.exchange.reply.url).path,
            headers=[*headers.items(), ("content-length", str(len(content)))],
        )
        events = (head, h11.Data(content), h11.EndOfMessage())
        return [
            part for event in events for part in self._http.send_with_data_passthrough(event) or ()
        ]

    def data_received(self, data: bytes) -> None:
        self._times.append(perf_counter())
        self._chunks.append(data)
        self._room -= len(data)
        if self._room < 0:
            self._give_up(endless(self.exchange.largest))
        elif data.endswith(_LAST_CHUNK):
            self.ended.set()
        if not self._deferred:
            self._catch_up()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def last_token_at(self) -> float:
        """Return when the last token came, ignoring bytes that only keep the connection alive."""
        newest_first = zip(reversed(self._chunks), reversed(self._times), strict=True)
        read = max(self.exchange.reply.delta_times[-1:], default=0)
        return next((at for chunk, at in newest_first if b"data:" in chunk), read)

    def read_all(self) -> None:
        """Fill the reply in, as if it had been read while it came."""
        # The empty chunk is the end of the connection.
        self._chunks.append(b"")
        self._times.append(self.exchange.reply.ended_at)
        self._catch_up()
        self.exchange.close()

    def _catch_up(self) -> None:
        try:
            for chunk, at in zip(self._chunks, self._times, strict=True):
                self._read_to_end = self._read_to_end or self._read(chunk, at)
        except h11.RemoteProtocolError as error:
            self._read_to_end = True
            self._give_up(lost_connection(error, self.exchange.reply.url, self.exchange.redact))
        self._chunks.clear()
        self._times.clear()

    def _read(self, chunk: bytes, at: float) -> bool:
        """Read a chunk, and return True at the end of the reply."""
        self._http.receive_data(chunk)
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Data):
                self.exchange.feed(bytes(event.data), at)
            elif isinstance(event, h11.Response):
                headers = {k.decode(): v.decode(errors="replace") for k, v in event.headers}
                self.exchange.begin(event.status_code, headers)
            elif not isinstance(event, h11.InformationalResponse):
                return True
        return False

    def _give_up(self, why: Problem) -> None:
        self.exchange.fail(why)
        self.ended.set()


class TimedReader:
    """This sends a load of `output_tokens` to a client's endpoint. `read` completes the replies."""

    def __init__(self, client: Client, output_tokens: int) -> None:
        self.defers = output_tokens <= _MOST_DEFERRED_TOKENS
        url = urlsplit(client.base_url)
        self._tls = client.tls if url.scheme == "https" else None
        self._tls_name = url.hostname if self._tls else None
        self._address = (url.hostname or "", url.port or (443 if self._tls else 80))
        self._headers = cache(lambda route: {"host": url.netloc, **client.headers_for(route)})
        self._open: dict[Exchange, _Connection] = {}
        self._unread: deque[_Connection] = deque()

    async def carry(self, exchange: Exchange) -> None:
        connection = self._open[exchange] = _Connection(exchange, deferred=self.defers)
        parts = connection.request(self._headers(exchange.reply.url))
        exchange.reply.sent_at = perf_counter()
        try:
            socket, _ = await asyncio.get_running_loop().create_connection(
                lambda: connection, *self._address, ssl=self._tls, server_hostname=self._tls_name
            )
            try:
                # The name is looked up once, and not within every TTFT.
                self._address = (socket.get_extra_info("peername") or self._address)[:2]
                if not socket.is_closing():
                    socket.writelines(parts)
                await connection.ended.wait()
            finally:
                socket.abort()
        except OSError as error:
            exchange.fail(connect_failure(error, exchange.reply.url))
        finally:
            exchange.reply.ended_at = perf_counter()
            self._unread.append(connection)

    def last_token_at(self, exchange: Exchange) -> float:
        return self._open[exchange].last_token_at() if exchange in self._open else 0

    def read(self) -> None:
        while self._unread:
            (connection := self._unread.popleft()).read_all()
            del self._open[connection.exchange]
