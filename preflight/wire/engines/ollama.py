"""Ollama."""

from ...evidence.run import Identity
from ..client import Client
from ..reply import Reply
from ..untrusted import Json, as_count, as_dict, as_dicts, as_text
from .base import TOKENIZE_TIMEOUT_S, Engine, ServedPrompt


class Ollama(Engine):
    name = "ollama"
    owners = ("library",)

    async def recognises(self, client: Client) -> bool:
        # A model from someone's namespace is owned by that name.
        return "version" in (await client.fetch("/api/version")).json

    def names_of(self, card: Json) -> list[str]:
        listed = str(card.get("id"))
        return [listed, listed.removesuffix(":latest")]

    async def identify(self, client: Client, card: Json) -> Identity:
        # Only /api/ps has the window that is really loaded, and only once the model is.
        loaded = as_dicts((await client.fetch("/api/ps")).json.get("models"))
        model = next((entry for entry in loaded if entry.get("name") == card.get("id")), {})
        return Identity(
            version=as_text((await client.fetch("/api/version")).json.get("version")),
            fingerprint=(as_text(model.get("digest")) or "")[:16] or None,
            context_limit=as_count(model.get("context_length")) or None,
        )

    async def read_prompt(self, client: Client, reply: Reply) -> ServedPrompt:
        # A release that lacks this field answers the request again, with its one token.
        body = reply.request | {"_debug_render_only": True}
        page = await client.fetch(reply.url, body, timeout=TOKENIZE_TIMEOUT_S)
        text = as_dict(page.json.get("_debug_info")).get("rendered_template")
        return ServedPrompt(reply, text=as_text(text))

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json:
        if enabled is False:
            effort = "none"
        elif enabled:
            effort = effort or "medium"
        return {"reasoning_effort": effort} if effort else {}
