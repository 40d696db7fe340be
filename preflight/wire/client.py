"""The HTTP client. Whatever a server does, a call returns a value and holds bounded memory."""

import ssl
from collections.abc import Callable, Mapping
from typing import Any

import anyio
import httpx
import orjson

from .. import __version__
from ..config.endpoint import Endpoint
from ..errors import UsageError
from .exchange import Exchange
from .protocols import PROTOCOLS
from .reply import Problem, Reply
from .request import Request
from .transport import HttpxTransport, Transport
from .untrusted import Json

ROUTE_TIMEOUT_S = 10


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    if not endpoint.base_url.startswith("https") and not endpoint.ca_bundle:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, and quick to make.
    try:
        return ssl.create_default_context(cafile=endpoint.ca_bundle)
    except OSError as error:
        raise UsageError(f"ca_bundle {endpoint.ca_bundle}: {error.strerror}") from None


class Client:
    """A client talks to one endpoint only. It ignores proxy variables and follows no redirects."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.base_url = endpoint.base_url
        self.root_url = endpoint.base_url.removesuffix("/v1")
        # An engine that has its own names for an API's fields replaces this.
        self.in_dialect: Callable[[Json, str], Json] = lambda body, _: body
        self.redact = endpoint.redactor()
        self.headers = httpx.Headers(
            {
                "user-agent": f"serve-preflight/{__version__}",
                "content-type": "application/json",
                "accept-encoding": "identity",
                "cache-control": "no-cache",
            }
        )
        self._key = endpoint.api_key()
        if self._key:
            self.headers["authorization"] = f"Bearer {self._key}"
        self.headers.update(endpoint.headers)
        # llama-server closes a connection after a stream without saying so, and the next request
        # on it would look like a crash. A retry would hide the real ones.
        self.headers["connection"] = "close"
        self.tls = tls_context(endpoint)
        self._transport: Transport = HttpxTransport(self.headers_for, self.tls)

    def headers_for(self, url: str) -> httpx.Headers:
        """Return the headers for a URL, with an API's own for its route and those below it."""
        apis = (
            protocol
            for protocol in PROTOCOLS.values()
            if url.startswith(self.base_url + protocol.path)
        )
        headers = httpx.Headers(next((protocol.headers(self._key) for protocol in apis), {}))
        headers.update(self.headers)
        return headers

    def prepare(self, request: Request, api: str = "chat") -> Reply:
        """Return the empty reply that sending `request` will fill in."""
        request = PROTOCOLS[api].sendable(request)
        reply = self.prepare_body(PROTOCOLS[api].body(request), api)
        reply.asked = request
        return reply

    def prepare_body(self, body: Json, api: str) -> Reply:
        """Prepare a request whose body is already in the API's own format."""
        protocol = PROTOCOLS[api]
        reply = Reply(self.in_dialect(body, api), url=self.base_url + protocol.path, api=api)
        reply.asked = protocol.request(body)
        return reply

    def prepare_route(self, url: str, body: Mapping[str, Any] | None = None) -> Reply:
        """Prepare a GET, or a POST of `body`. A `url` that starts with / is a sibling of /v1."""
        url = self.root_url + url if url.startswith("/") else url
        return Reply(dict(body or {}), url=url, api=None, method="GET" if body is None else "POST")

    async def send(self, reply: Reply, *, hang_up: Callable[[Reply], bool] | None = None) -> None:
        """Send `reply.request` and fill `reply` in. The caller owns the deadline."""
        content = orjson.dumps(reply.request) if reply.method == "POST" else None
        await self._transport.carry(Exchange(reply, content, self.redact, hang_up))

    async def send_within(self, reply: Reply, timeout: float) -> Reply:
        with anyio.move_on_after(timeout) as scope:
            await self.send(reply)
        if scope.cancelled_caught:
            reply.failure = Problem(
                "timeout", f"no whole reply from {reply.url} in {timeout:.3g} s"
            )
        return reply

    async def fetch(
        self, url: str, body: Mapping[str, Any] | None = None, *, timeout: float = ROUTE_TIMEOUT_S
    ) -> Reply:
        return await self.send_within(self.prepare_route(url, body), timeout)
