"""The openai client, by Completions."""

from typing import Any

from preflight import Serve

from .._clients import openai_client
from .._tasks import CLOZE_TOKENS, cloze


async def try_client(serve: Serve) -> None:
    await serve.together(_complete(serve, stream) for stream in (False, True))
    serve.summarise("the openai client accepted a completion, streamed and not")


async def _complete(serve: Serve, stream: bool) -> None:
    order = serve.plant.number()
    async with openai_client(serve, "stream" if stream else "completion") as (client, replies):
        answer: Any = await client.completions.create(
            model=serve.model, prompt=cloze(order), max_tokens=CLOZE_TOKENS, stream=stream
        )
        chunks = [chunk async for chunk in answer] if stream else [answer]
        said = "".join(choice.text or "" for chunk in chunks for choice in chunk.choices)
        if serve.score(replies[-1], "wrong-answer", contains=order):
            serve.expect(order in said, "sdk-rejected", expected=f"it to read {order}", seen=said)
