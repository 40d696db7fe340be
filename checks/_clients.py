"""The official clients send through `serve`, so that their requests are recorded and bounded."""

import json
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import anyio.to_thread

from preflight import Reply, Serve

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI


@asynccontextmanager
async def openai_client(
    serve: Serve, doing: str
) -> AsyncIterator[tuple["AsyncOpenAI", list[Reply]]]:
    """Yield the client and the replies that it gets. Its exceptions become findings."""
    # The import takes a second, which must not hold up other checks' clocks.
    await anyio.to_thread.run_sync(import_module, "openai.resources.chat")
    from openai import AsyncOpenAI

    async with _carried(serve, doing) as (settings, replies), AsyncOpenAI(**settings) as client:
        yield client, replies


async def require_anthropic(serve: Serve) -> None:
    try:
        await anyio.to_thread.run_sync(import_module, "anthropic.resources.messages")
    except ModuleNotFoundError:
        serve.skip("it needs the anthropic client: pip install 'serve-preflight[anthropic]'")


@asynccontextmanager
async def anthropic_client(
    serve: Serve, doing: str
) -> AsyncIterator[tuple["AsyncAnthropic", list[Reply]]]:
    """Yield the anthropic client in the same way. Call `require_anthropic` first."""
    from anthropic import AsyncAnthropic

    async with _carried(serve, doing) as (settings, replies), AsyncAnthropic(**settings) as client:
        yield client, replies


@asynccontextmanager
async def _carried(serve: Serve, doing: str) -> AsyncIterator[tuple[dict[str, Any], list[Reply]]]:
    import httpx2

    # The client reads SGLang's own `metadata` well enough, and pydantic then remarks on its type.
    warnings.filterwarnings("ignore", "Pydantic serializer warnings", UserWarning, "pydantic")
    replies: list[Reply] = []

    async def carry(request: httpx2.Request) -> httpx2.Response:
        body = json.loads(request.content)
        if request.url.path.endswith("/responses"):
            reply = await serve.send(body, api="responses")
        elif serve.api == "chat":
            reply = await serve.chat(body.pop("messages"), **body)
        else:
            reply = await serve.send(body)
        replies.append(reply)
        kind = {"content-type": reply.headers.get("content-type", "")}
        return httpx2.Response(reply.status or 502, headers=kind, text=reply.raw)

    carrier = httpx2.AsyncClient(transport=httpx2.MockTransport(carry), trust_env=False)
    url = serve.tier.base_url
    try:
        yield {"base_url": url, "api_key": "-", "http_client": carrier, "max_retries": 0}, replies
    except Exception as error:
        if not replies:
            raise
        # A reply that failed on the wire has its finding already.
        if replies[-1].ok:
            why = f"{type(error).__name__}: {str(error)[:300]}"
            serve.report("sdk-rejected", f"{doing}: {why}", replies[-1])
