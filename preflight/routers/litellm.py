"""The LiteLLM proxy."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..config.secrets import PLACEHOLDERS
from ..config.urls import shown
from ..wire.client import Client
from ..wire.engines.litellm import LiteLlm
from ..wire.reply import Reply
from ..wire.untrusted import Json, as_dict, as_dicts
from .base import Backend, RouterKind, Routes, as_name, as_number, digest_of, resolved, variable_in
from .litellm_providers import names_provider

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
_FALLBACKS = ("fallbacks", "context_window_fallbacks", "content_policy_fallbacks")
_OWN_API = "the provider's own API"
# Providers whose rows have an api_base, though it is no serve of the user's.
_CLOUDS = ("azure", "bedrock", "sagemaker", "vertex_ai", "databricks", "watsonx", "cloudflare")
_HOSTED_URL = re.compile(
    r"https://(?:[\w.-]+\.)?(?:(?:openai|anthropic|groq|deepseek|deepinfra|cohere|googleapis"
    r"|openai\.azure|ai\.azure|api\.nvidia)\.com|(?:openrouter|mistral|together|fireworks|x"
    r"|perplexity|cerebras|sambanova|moonshot)\.ai|together\.xyz|huggingface\.co)(?:[:/]|$)",
    re.IGNORECASE,
)


class LiteLlmRouter(RouterKind):
    backends_path = "/model/info"

    def routes(self, tables: Json, variables: Mapping[str, str]) -> Routes | None:
        return _Config(tables, variables).routes() if tables.keys() & _SECTIONS else None

    async def running(self, client: Client, listing: Json, route: str | None) -> Routes | None:
        rows = listing.get("data")
        if not isinstance(rows, list):
            return None
        # With none of our variables: what a server sends must not be able to read them.
        found = _Config({"model_list": rows}, {}).routes().backends
        # A row that has no address here may get one from the router's own environment.
        return Routes([replace(row, hosted=row.hosted and bool(row.base_url)) for row in found])

    async def names_backends(self, client: Client) -> bool:
        return await LiteLlm().recognises(client)

    def model_asked(self, reply: Reply) -> str | None:
        return reply.headers.get("x-litellm-model-name")


class _Config:
    def __init__(self, tables: dict[str, Any], variables: Mapping[str, str]) -> None:
        self._tables = tables
        own = as_dict(tables.get("environment_variables"))
        self._own_variables = {key: as_name(value) for key, value in own.items()}
        self._variables = dict(variables) | self._own_variables
        self._library = as_dict(tables.get("litellm_settings"))
        self._settings = as_dict(tables.get("router_settings"))
        self._credentials = {
            as_name(row.get("credential_name")): as_dict(row.get("credential_values"))
            for row in as_dicts(tables.get("credential_list"))
        }

    def routes(self) -> Routes:
        aliases = as_dict(self._settings.get("model_group_alias"))
        in_database = as_dict(self._tables.get("general_settings")).get("store_model_in_db")
        in_database = in_database or self._variables.get("STORE_MODEL_IN_DB")
        by_route = (*_FALLBACKS, "default_fallbacks", "model_group_alias")
        shared = [
            {key: value for key, value in section.items() if key not in by_route}
            for section in (self._settings, self._library, self._own_variables)
        ]
        return Routes(
            [self._backend(row) for row in as_dicts(self._tables.get("model_list"))],
            {key: as_name(as_dict(value).get("model", value)) for key, value in aliases.items()},
            complete=as_name(in_database).lower() in ("", "false"),
            fallbacks=tuple(dict.fromkeys(self._fallbacks())),
            shared_digest=digest_of(shared),
        )

    def _fallbacks(self) -> Iterator[tuple[str, str]]:
        for section in (self._settings, self._library):
            tables = [table for key in _FALLBACKS for table in as_dicts(section.get(key))]
            for table in [*tables, {"*": section.get("default_fallbacks")}]:
                for route, targets in table.items():
                    for target in targets if isinstance(targets, list) else ():
                        yield as_name(route), as_name(as_dict(target).get("model", target))

    def _backend(self, row: dict[str, Any]) -> Backend:
        defaults = as_dict(self._settings.get("default_litellm_params"))
        given, info = defaults | as_dict(row.get("litellm_params")), as_dict(row.get("model_info"))
        model = resolved(given.get("model"), self._variables)
        provider = as_name(given.get("custom_llm_provider")) or (model or "").partition("/")[0]
        served = model and model.removeprefix(f"{provider}/")
        credential_name = as_name(given.get("litellm_credential_name"))
        credential = self._credentials.get(credential_name, {})
        written = given.get("api_base") or given.get("base_url")
        written = written or credential.get("api_base") or credential.get("base_url")
        url = resolved(written, self._variables) if written else self._default_url(given, provider)
        is_openai = provider == "openai" and not (
            url or written or "litellm_credential_name" in given
        )
        is_cloud = provider.startswith(_CLOUDS) or bool(_HOSTED_URL.match(shown(url or "")))
        key = given.get("api_key") or credential.get("api_key")
        has_key = as_name(key).lower() not in ("", *PLACEHOLDERS)
        is_given = written or credential_name
        default_variable = None if is_given else _URL_VARIABLES.get(provider, [None])[0]
        has_provider = model is None or self._knows_provider(given, model)
        return Backend(
            as_name(row.get("model_name")),
            url,
            served,
            provider in _OPENAI_PROVIDERS,
            hosted=is_openai or is_cloud or url == _OWN_API,
            mode=as_name(info.get("mode")) or None,
            window=int(as_number(info.get("max_input_tokens"))) or None,
            url_variable=variable_in(written) or default_variable,
            key_variable=variable_in(key),
            has_written_key=has_key,
            key=resolved(key, self._variables) if has_key else None,
            stored_credential=None if credential else credential_name or None,
            speaks_openai=model is None or provider in _URL_VARIABLES,
            has_provider=has_provider,
            weights=self._weights(row | given),
            order=int(as_number(given["order"])) if given.get("order") is not None else None,
            id=as_name(info.get("id")) or None,
            digest=digest_of([given, credential, info], self._own_variables),
        )

    def _knows_provider(self, given: dict[str, Any], model: str) -> bool:
        if given.get("custom_llm_provider") or names_provider(model) or model == "*":
            return True
        if _HOSTED_URL.match(as_name(given.get("api_base"))):
            return True
        custom = as_dicts(self._library.get("custom_provider_map"))
        return any(model.startswith(f"{as_name(row.get('provider'))}/") for row in custom)

    def _weights(self, given: dict[str, Any]) -> tuple[float, ...]:
        if self._settings.get("routing_strategy") not in (None, "simple-shuffle"):
            return ()
        figures = (resolved(given.get(key), self._variables) for key in ("weight", "rpm", "tpm"))
        return tuple(map(as_number, figures))

    def _default_url(self, given: dict[str, Any], provider: str) -> str | None:
        credential = as_name(given.get("litellm_credential_name"))
        if (credential and credential not in self._credentials) or not provider:
            return None
        if provider not in _URL_VARIABLES:
            return _OWN_API
        return next(filter(None, map(self._variables.get, _URL_VARIABLES[provider])), None)
