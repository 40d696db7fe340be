"""Infinity, which serves embeddings and rerank. It reports no window, and truncates long input."""

from ...evidence.run import Identity
from ..client import Client
from ..untrusted import Json, as_dict, as_text
from .base import Engine, digest, process_start

_SETTINGS = ("id", "backend", "dtype", "embedding_dtype", "revision")


class Infinity(Engine):
    name = "infinity"
    owners = ("infinity",)
    # Under --url-prefix /v1, its routes are the usual ones.
    models_at_root = "/models"
    answers_any_name = True

    async def identify(self, client: Client, card: Json) -> Identity:
        about = as_dict((await client.fetch("/openapi.json")).json.get("info"))
        return Identity(
            version=as_text(about.get("version")),
            fingerprint=digest(*map(card.get, _SETTINGS)) if card else None,
            boot_id=await process_start(client),
        )
