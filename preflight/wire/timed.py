"""Timed requests, whose replies are only stamped and kept, to be parsed when the clock has stopped.

Through the client, a chunk passes an HTTP parser, a task switch and the assembly. Here it costs
two appends, which is what lets one process time hundreds of streams truly.
"""

import asyncio
from collections import deque
from functools import partial
from time import perf_counter
from urllib.parse import urlsplit

import h11

from .assembly import Assembly
from .client import Client, largest_reply
from .failures import connect_failure, endless, lost_connection
from .reply import Problem, Reply
from .speed import Work
from .watchdog import Watchdog

_LAST_CHUNK = b"\r\n0\r\n\r\n"
# About 350 MB of chunks. A larger load is parsed as it arrives.
_MOST_DEFERRED_TOKENS = 1_000_000


class _Tape(asyncio.Protocol):
    def __init__(self, reply: Reply, client: Client, *, deferred: bool) -> None:
        self.reply = reply
        self.ended = asyncio.Event()
        self._client = client
        self._deferred = deferred
        self._chunks: list[bytes] = []
        self._times: list[float] = []
        self._room = largest_reply(reply.request)
        self._http = h11.Connection(h11.CLIENT)
        self._assembly = Assembly(reply, client.redact)
        self._read_to_end = False

    def request(self, head: h11.Request, content: bytes) -> list[bytes]:
        events = (head, h11.Data(content), h11.EndOfMessage())
        return [
            part for each in events for part in self._http.send_with_data_passthrough(each) or ()
        ]

    def data_received(self, data: bytes) -> None:
        self._times.append(perf_counter())
        self._chunks.append(data)
        self._room -= len(data)
        if self._room < 0:
            self._give_up(endless(largest_reply(self.reply.request)))
        elif data.endswith(_LAST_CHUNK):
            self.ended.set()
        if not self._deferred:
            self._catch_up()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def last_token_at(self) -> float:
        """Bytes that only keep the connection alive don't count."""
        newest_first = zip(reversed(self._chunks), reversed(self._times), strict=True)
        read = max(self.reply.delta_times[-1:], default=0)
        return next((at for chunk, at in newest_first if b"data:" in chunk), read)

    def play(self) -> None:
        """Fill the reply in, as if it had been read while it came."""
        # The empty chunk is the end of the connection.
        self._chunks.append(b"")
        self._times.append(self.reply.ended_at)
        self._catch_up()
        self._assembly.close()

    def _catch_up(self) -> None:
        try:
            for chunk, at in zip(self._chunks, self._times, strict=True):
                self._read_to_end = self._read_to_end or self._read(chunk, at)
        except h11.RemoteProtocolError as error:
            self._read_to_end = True
            self._give_up(lost_connection(error, self._client.base_url, self._client.redact))
        self._chunks.clear()
        self._times.clear()

    def _read(self, chunk: bytes, at: float) -> bool:
        """True at the end of the reply."""
        self._http.receive_data(chunk)
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Data):
                self._assembly.feed(bytes(event.data), at)
            elif isinstance(event, h11.Response):
                self.reply.status = event.status_code
                headers = {k.decode(): v.decode(errors="replace") for k, v in event.headers}
                self.reply.headers = self._client.redact.tree(headers)
            elif not isinstance(event, h11.InformationalResponse):
                return True
        return False

    def _give_up(self, why: Problem) -> None:
        self.reply.failure = self.reply.failure or why
        self.ended.set()


class TapeDeck:
    """Sends a load of `output_tokens` to a client's endpoint, with its headers and TLS settings."""

    def __init__(self, client: Client, watchdog: Watchdog, output_tokens: int) -> None:
        self.defers = output_tokens <= _MOST_DEFERRED_TOKENS
        self._client = client
        self._watchdog = watchdog
        self._url = url = urlsplit(f"{client.base_url}/chat/completions")
        self._tls = client.tls if url.scheme == "https" else None
        self._address = (url.hostname or "", url.port or (443 if self._tls else 80))
        self._headers = {"host": url.netloc, **client.headers}
        self._unplayed: deque[_Tape] = deque()

    async def record(self, reply: Reply, content: bytes, prompt_tokens: int) -> None:
        """Send `content`, which is `reply.request` encoded. The reply is whole after `play`."""
        tape = _Tape(reply, self._client, deferred=self.defers)
        send, work = partial(self._exchange, tape, content), Work(prompt_tokens)
        await self._watchdog.run(reply, send, work=work, last_token_at=tape.last_token_at)
        self._unplayed.append(tape)

    def play(self) -> None:
        while self._unplayed:
            self._unplayed.popleft().play()

    async def _exchange(self, tape: _Tape, content: bytes) -> None:
        headers = [*self._headers.items(), ("content-length", str(len(content)))]
        parts = tape.request(
            h11.Request(method="POST", target=self._url.path, headers=headers), content
        )
        tape.reply.sent_at = perf_counter()
        try:
            transport, _ = await asyncio.get_running_loop().create_connection(
                lambda: tape,
                *self._address,
                ssl=self._tls,
                server_hostname=self._url.hostname if self._tls else None,
            )
            try:
                # The name is looked up once, and not within every TTFT.
                self._address = (transport.get_extra_info("peername") or self._address)[:2]
                if not transport.is_closing():
                    transport.writelines(parts)
                await tape.ended.wait()
            finally:
                transport.abort()
        except OSError as error:
            tape.reply.failure = connect_failure(error, self._client.base_url)
        finally:
            tape.reply.ended_at = perf_counter()
