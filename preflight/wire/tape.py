"""A request whose reply is only stamped and kept, to be parsed when the clock has stopped.

Through the client, a chunk passes an HTTP parser, a task switch and the assembly. Here it costs
two appends, which is what lets one process time hundreds of streams truly.
"""

import asyncio
import ssl
from time import perf_counter
from urllib.parse import urlsplit

import h11

from .assembly import Assembly
from .client import MIB, Client, largest_reply
from .reply import Problem, Reply

_LAST_CHUNK = b"\r\n0\r\n\r\n"


class Tape(asyncio.Protocol):
    def __init__(self, reply: Reply, client: Client) -> None:
        self._reply = reply
        self._client = client
        self._chunks: list[bytes] = []
        self._times: list[float] = []
        self._room = largest_reply(reply.request)
        self._http = h11.Connection(h11.CLIENT)
        self.ended = asyncio.Event()

    def request(self, head: h11.Request, content: bytes) -> list[bytes]:
        events = (head, h11.Data(content), h11.EndOfMessage())
        return [
            part for each in events for part in self._http.send_with_data_passthrough(each) or ()
        ]

    def data_received(self, data: bytes) -> None:
        self._times.append(perf_counter())
        self._chunks.append(data)
        self._room -= len(data)
        if self._room < 0 or data.endswith(_LAST_CHUNK):
            self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def play(self) -> None:
        """Fill the reply in, as if it had been read while it came."""
        reply = self._reply
        assembly = Assembly(reply, self._client.redact)
        if self._room < 0:
            limit = largest_reply(reply.request) // MIB
            reply.failure = Problem("reply-endless", f"the reply had not ended after {limit} MiB")
        try:
            # The empty chunk is the end of the connection.
            for chunk, at in zip([*self._chunks, b""], [*self._times, 0], strict=True):
                if self._read(chunk, at, assembly):
                    break
        except h11.RemoteProtocolError as error:
            why = self._client.redact(str(error))[:200]
            reply.failure = reply.failure or Problem("connection-lost", f"the reply broke: {why}")
        assembly.close()

    def _read(self, chunk: bytes, at: float, assembly: Assembly) -> bool:
        """True at the end of the reply."""
        self._http.receive_data(chunk)
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Data):
                assembly.feed(bytes(event.data), at)
            elif isinstance(event, h11.Response):
                self._reply.status = event.status_code
                headers = {k.decode(): v.decode(errors="replace") for k, v in event.headers}
                self._reply.headers = self._client.redact.tree(headers)
            elif not isinstance(event, h11.InformationalResponse):
                return True
        return False


class TapeDeck:
    """Sends to a client's endpoint, with its headers and its TLS settings."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._url = url = urlsplit(f"{client.base_url}/chat/completions")
        self._tls = client.tls if url.scheme == "https" else None
        self._address = (url.hostname or "", url.port or (443 if self._tls else 80))
        self._headers = {"host": url.netloc, **client.headers, "connection": "close"}

    async def record(self, tape: Tape, reply: Reply, content: bytes) -> None:
        """The caller owns the deadline."""
        headers = [*self._headers.items(), ("content-length", str(len(content)))]
        parts = tape.request(
            h11.Request(method="POST", target=self._url.path, headers=headers), content
        )
        reply.sent_at = perf_counter()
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
            code = "tls-failed" if isinstance(error, ssl.SSLError) else "unreachable"
            reply.failure = Problem(code, f"can't connect to {self._url.netloc}: {error}")
        finally:
            reply.ended_at = perf_counter()
