"""The LiteLLM proxy."""

import os
from typing import Any

from ..wire.client import Client
from ..wire.engines.litellm import LiteLlm
from ..wire.reply import Reply
from ..wire.untrusted import Json, as_dict, as_dicts
from .base import Backend, RouterKind, Routes, as_name, resolved

_SECTIONS = {"model_list", "general_settings", "litellm_settings", "router_settings"}
# LiteLLM's providers that post to api_base + /chat/completions, and where each finds a missing one.
_OPENAI_PROVIDERS = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "custom_openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "hosted_vllm": ("HOSTED_VLLM_API_BASE",),
    "openai_like": ("OPENAI_LIKE_API_BASE",),
    "llamafile": ("LLAMAFILE_API_BASE",),
    "lm_studio": ("LM_STUDIO_API_BASE",),
}
_URL_VARIABLES = _OPENAI_PROVIDERS | dict.fromkeys(("ollama", "ollama_chat"), ("OLLAMA_API_BASE",))


class LiteLlmRouter(RouterKind):
    def routes(self, tables: Json) -> Routes | None:
        return _Config(tables).routes() if tables.keys() & _SECTIONS else None

    async def names_backends(self, client: Client) -> bool:
        return await LiteLlm().recognises(client)

    def model_asked(self, reply: Reply) -> str | None:
        return reply.headers.get("x-litellm-model-name")


class _Config:
    def __init__(self, tables: dict[str, Any]) -> None:
        self._tables = tables
        own = as_dict(tables.get("environment_variables"))
        self._variables = dict(os.environ) | {key: as_name(value) for key, value in own.items()}
        self._settings = as_dict(tables.get("router_settings"))
        self._credentials = {
            as_name(row.get("credential_name")): as_dict(row.get("credential_values"))
            for row in as_dicts(tables.get("credential_list"))
        }

    def routes(self) -> Routes:
        aliases = as_dict(self._settings.get("model_group_alias"))
        in_database = as_dict(self._tables.get("general_settings")).get("store_model_in_db")
        in_database = in_database or self._variables.get("STORE_MODEL_IN_DB")
        return Routes(
            [self._backend(row) for row in as_dicts(self._tables.get("model_list"))],
            {key: as_name(as_dict(value).get("model", value)) for key, value in aliases.items()},
            complete=as_name(in_database).lower() in ("", "false"),
        )

    def _backend(self, row: dict[str, Any]) -> Backend:
        given = as_dict(self._settings.get("default_litellm_params")) | as_dict(
            row.get("litellm_params")
        )
        model = resolved(given.get("model"), self._variables)
        provider = as_name(given.get("custom_llm_provider")) or (model or "").partition("/")[0]
        served = model and model.removeprefix(f"{provider}/")
        url = self._url(given, provider)
        return Backend(as_name(row.get("model_name")), url, served, provider in _OPENAI_PROVIDERS)

    def _url(self, given: dict[str, Any], provider: str) -> str | None:
        credential = as_name(given.get("litellm_credential_name"))
        for table in (given, self._credentials.get(credential, {})):
            if url := table.get("api_base") or table.get("base_url"):
                return resolved(url, self._variables)
        if (credential and credential not in self._credentials) or not provider:
            return None
        if provider not in _URL_VARIABLES:
            return "the provider's own API"
        return next(filter(None, map(self._variables.get, _URL_VARIABLES[provider])), None)
