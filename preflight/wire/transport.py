"""The transport that sends and times ordinary requests. `timed.py` has the one for loads."""

import ssl
from collections.abc import Callable
from contextlib import aclosing
from time import perf_counter
from typing import Protocol

import anyio
import httpx

from .exchange import ABANDONED, Exchange
from .failures import connect_failure, endless, lost_connection


class Transport(Protocol):
    async def carry(self, exchange: Exchange) -> None:
        """Send the request, and feed the response to the exchange. The caller owns the deadline."""


class HttpxTransport:
    def __init__(self, headers_for: Callable[[str], httpx.Headers], tls: ssl.SSLContext) -> None:
        self._headers_for = headers_for
        self._tls = tls

    async def carry(self, exchange: Exchange) -> None:
        reply = exchange.reply
        reply.sent_at = perf_counter()
        try:
            await self._stream(exchange)
        except httpx.ConnectError as error:
            exchange.fail(connect_failure(error, reply.url))
        except (httpx.HTTPError, OSError) as error:
            exchange.fail(lost_connection(error, reply.url, exchange.redact))
        except anyio.get_cancelled_exc_class():
            exchange.fail(ABANDONED)
            raise
        finally:
            reply.ended_at = perf_counter()
            exchange.close()

    async def _stream(self, exchange: Exchange) -> None:
        reply = exchange.reply
        headers = self._headers_for(reply.url)
        headers.update(reply.client_headers)
        request = httpx.Request(reply.method, reply.url, headers=headers, content=exchange.content)
        # Each request has its own transport, because a shared pool slows down with every stream.
        async with httpx.AsyncHTTPTransport(verify=self._tls) as connection:
            response = await connection.handle_async_request(request)
            exchange.begin(response.status_code, response.headers)
            async with aclosing(response.aiter_raw()) as chunks:  # type: ignore[type-var]
                async for chunk in chunks:
                    if response.num_bytes_downloaded > exchange.largest:
                        return exchange.fail(endless(exchange.largest))
                    exchange.feed(chunk, perf_counter())
                    if exchange.is_unwanted:
                        return exchange.fail(ABANDONED)
        return None
