"""The LiteLLM proxy, a router that reports little about the serves behind it."""

from ...evidence.run import Identity
from ..client import Client
from ..untrusted import Json
from .base import Engine


class LiteLlm(Engine):
    name = "litellm"

    async def recognises(self, client: Client) -> bool:
        return "alive" in (await client.fetch("/health/liveliness")).raw[:40]

    async def identify(self, client: Client, card: Json) -> Identity:
        return Identity()

    def version_in(self, headers: dict[str, str]) -> str | None:
        return headers.get("x-litellm-version")
