"""Hugging Face's Text Embeddings Inference, which holds one model and describes it at /info."""

from ...evidence.run import Identity
from ..client import Client
from ..untrusted import Json, as_count, as_text
from .base import Engine, digest

_SETTINGS = ("model_id", "model_sha", "model_dtype", "model_type", "auto_truncate")
_RERANK_FIELDS = {"documents": "texts", "return_documents": "return_text"}


class Tei(Engine):
    name = "tei"
    models_at_root = "/info"
    answers_any_name = True
    lacks = frozenset(("top_n",))

    def cards_in(self, page: Json) -> list[Json]:
        # Text Generation Inference has an /info too, with no `model_type`.
        if not page.keys() >= {"model_id", "model_type", "max_input_length"}:
            return []
        return [page | {"id": page.get("served_model_name") or page["model_id"]}]

    def names_of(self, card: Json) -> list[str]:
        return [*dict.fromkeys(str(card[key]) for key in ("id", "model_id") if card.get(key))]

    def in_dialect(self, body: Json, api: str) -> Json:
        if api != "rerank":
            return body
        return {_RERANK_FIELDS.get(k, k): v for k, v in body.items() if k not in self.lacks}

    async def identify(self, client: Client, card: Json) -> Identity:
        info = (await client.fetch("/info")).json
        return Identity(
            version=as_text(info.get("version")),
            fingerprint=digest(*map(info.get, _SETTINGS)) if info else None,
            context_limit=as_count(info.get("max_input_length")) or None,
        )
