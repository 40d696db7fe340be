"""The HTTP client. Whatever a server does, a call returns a value and holds bounded memory."""

import ssl
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter
from typing import Any

import anyio
import httpx
import orjson

from .. import __version__
from ..config.endpoint import Endpoint
from ..errors import UsageError
from . import untrusted
from .assembly import Assembly, describe_error
from .failures import MIB, connect_failure, endless, lost_connection
from .reply import Problem, Reply
from .untrusted import Json, as_dict

ROUTE_TIMEOUT_S = 10
_LARGEST_PAGE = 32 * MIB
_BYTES_A_TOKEN = 1024  # One streamed event, generously.


def largest_reply(request: Json) -> int:
    return 2 * MIB + _BYTES_A_TOKEN * untrusted.token_cap(request)


@dataclass
class Page:
    """The answer of any route but chat."""

    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    text: str = ""
    failure: Problem | None = None

    @cached_property
    def json(self) -> Json:
        return {} if self.failure else as_dict(untrusted.parse(self.text))


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    if not endpoint.base_url.startswith("https") and not endpoint.ca_bundle:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, and quick to make.
    try:
        return ssl.create_default_context(cafile=endpoint.ca_bundle)
    except OSError as error:
        raise UsageError(f"ca_bundle {endpoint.ca_bundle}: {error.strerror}") from None


class Client:
    """Speaks to one endpoint and no other: no proxy from the environment, and no redirect."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.base_url = endpoint.base_url
        self.root_url = endpoint.base_url.removesuffix("/v1")
        self.redact = endpoint.redactor()
        self.headers = httpx.Headers(
            {
                "user-agent": f"serve-preflight/{__version__}",
                "content-type": "application/json",
                "accept-encoding": "identity",
                "cache-control": "no-cache",
            }
        )
        if key := endpoint.api_key():
            self.headers["authorization"] = f"Bearer {key}"
        self.headers.update(endpoint.headers)
        # llama-server closes a connection after a stream without saying so, and the next request
        # on it would look like a crash. A retry would hide the real ones.
        self.headers["connection"] = "close"
        self.tls = tls_context(endpoint)

    async def fetch(
        self,
        url: str,
        body: Mapping[str, Any] | None = None,
        *,
        timeout: float = ROUTE_TIMEOUT_S,
        largest: int = _LARGEST_PAGE,
    ) -> Page:
        """GET, or POST `body`. A `url` that starts with / lies beside /v1."""
        page = Page()
        url = self.root_url + url if url.startswith("/") else url
        content = None if body is None else orjson.dumps(body)
        chunks: list[bytes] = []
        with anyio.move_on_after(timeout) as scope:
            async with aclosing(self._exchange(url, content, page, largest)) as stream:
                chunks = [chunk async for chunk in stream]
        if not page.failure:
            page.text = self.redact(b"".join(chunks).decode(errors="replace"))
        if scope.cancelled_caught:
            page.failure = Problem("timeout", f"no whole answer from {url} in {timeout:.3g} s")
        elif page.status not in (None, 200):
            page.failure = describe_error(page.status or 0, page.headers, page.text)
        elif excess := untrusted.too_large(page.text):
            page.text, page.failure = "", Problem("reply-malformed", f"{url} sent {excess}")
        return page

    async def chat(self, request: Json, timeout: float) -> Reply:
        reply = Reply(request)
        with anyio.move_on_after(timeout) as scope:
            await self.send(reply)
        if scope.cancelled_caught:
            reply.failure = Problem("timeout", f"no whole reply in {timeout:.3g} s")
        return reply

    async def send(self, reply: Reply, *, hang_up: Callable[[Reply], bool] | None = None) -> None:
        """Send `reply.request` and fill `reply` in. The caller owns the deadline.

        `hang_up` is asked after every read.
        """
        url = f"{self.base_url}/chat/completions"
        largest = largest_reply(reply.request)
        content = orjson.dumps(reply.request)
        assembly = Assembly(reply, self.redact)
        left = Problem("abandoned", "the request was given up before its reply ended")
        reply.sent_at = perf_counter()
        try:
            async with aclosing(self._exchange(url, content, reply, largest)) as stream:
                async for chunk in stream:
                    assembly.feed(chunk, perf_counter())
                    if hang_up and hang_up(reply):
                        reply.failure = reply.failure or left
                        break
        except anyio.get_cancelled_exc_class():
            reply.failure = reply.failure or left
            raise
        finally:
            reply.ended_at = perf_counter()
            assembly.close()

    async def _exchange(
        self, url: str, content: bytes | None, head: Page | Reply, largest: int
    ) -> AsyncGenerator[bytes, None]:
        """The body as it arrives. The status, the headers and any failure go into `head`."""
        method = "GET" if content is None else "POST"
        request = httpx.Request(method, url, headers=self.headers, content=content)
        try:
            # A transport each, because a shared pool slows down with every stream that it holds.
            async with httpx.AsyncHTTPTransport(verify=self.tls) as transport:
                response = await transport.handle_async_request(request)
                head.status = response.status_code
                head.headers = self.redact.tree(dict(response.headers))
                async for chunk in response.aiter_raw():
                    if response.num_bytes_downloaded > largest:
                        head.failure = head.failure or endless(largest)
                        return
                    yield chunk
        except httpx.ConnectError as error:
            head.failure = connect_failure(error, url)
        except (httpx.HTTPError, OSError) as error:
            head.failure = head.failure or lost_connection(error, url, self.redact)
