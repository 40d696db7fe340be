"""The official client, carried by `serve` so that its requests are recorded and bounded."""

import json
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

import anyio.to_thread

from preflight import Reply, Serve

if TYPE_CHECKING:
    from openai import AsyncOpenAI


@asynccontextmanager
async def official_client(
    serve: Serve, doing: str
) -> AsyncIterator[tuple["AsyncOpenAI", list[Reply]]]:
    """Yields the client and the replies that it gets. What it raises becomes a finding."""
    # The import takes a second, which must not hold up other checks' clocks.
    await anyio.to_thread.run_sync(import_module, "openai.resources.chat")
    import httpx2
    from openai import AsyncOpenAI

    # The client reads SGLang's own `metadata` well enough, and pydantic then remarks on its type.
    warnings.filterwarnings("ignore", "Pydantic serializer warnings", UserWarning, "pydantic")
    replies: list[Reply] = []

    async def carry(request: httpx2.Request) -> httpx2.Response:
        body = json.loads(request.content)
        if request.url.path.endswith("/responses"):
            reply = await serve.respond(body)
        else:
            reply = await serve.chat(body.pop("messages"), **body)
        replies.append(reply)
        kind = {"content-type": reply.headers.get("content-type", "")}
        return httpx2.Response(reply.status or 502, headers=kind, text=reply.raw)

    carrier = httpx2.AsyncClient(transport=httpx2.MockTransport(carry), trust_env=False)
    url = serve.tier.base_url
    async with AsyncOpenAI(base_url=url, api_key="-", http_client=carrier, max_retries=0) as client:
        try:
            yield client, replies
        except Exception as error:
            if not replies:
                raise
            # A reply that failed on the wire has its finding already.
            if replies[-1].ok:
                why = f"{type(error).__name__}: {str(error)[:300]}"
                serve.report("sdk-rejected", f"{doing}: {why}", replies[-1])
