"""SGLang."""

from ...evidence.run import Identity
from .. import shapes
from ..client import Client
from ..metrics import Metrics
from ..shapes import Json
from .base import Engine, Memory, SeriesNames, count_by_messages, digest, process_start

# Only named fields are read: the page also holds the launch command, with any key in it.
_FINGERPRINTED = (
    "model_path",
    "quantization",
    "kv_cache_dtype",
    "speculative_algorithm",
    "attention_backend",
    "tp_size",
    "chat_template",
    "tool_call_parser",
    "reasoning_parser",
)


class SgLang(Engine):
    name = "sglang"
    owners = ("sglang",)
    series = SeriesNames(
        running="sglang:num_running_reqs",
        queued="sglang:num_queue_reqs",
        prompt_tokens="sglang:prompt_tokens_total",
        output_tokens="sglang:generation_tokens_total",
        preemptions="sglang:num_retracted_requests_total",
        cached_tokens="sglang:cached_tokens_total",
        ttft="sglang:time_to_first_token_seconds",
        itl="sglang:inter_token_latency_seconds",
    )

    async def identify(self, client: Client, card: Json) -> Identity:
        identity = await super().identify(client, card)
        if info := await self._server_info(client):
            identity.version = shapes.text(info.get("version"))
            identity.fingerprint = digest(*map(info.get, _FINGERPRINTED))
            # It advertises the model's length even where the KV pool holds less.
            limits = [identity.context_limit, shapes.count(info.get("max_total_num_tokens"))]
            identity.context_limit = min(filter(None, limits), default=None)
        identity.boot_id = await process_start(client)
        return identity

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        return await count_by_messages(client, request)

    async def memory(self, client: Client) -> Memory:
        info = await self._server_info(client)
        return Memory(
            pool_tokens=shapes.count(info.get("max_total_num_tokens")),
            slots=shapes.count(info.get("max_running_requests")),
            kv_gib=(await Metrics.fetch(client)).highest("sglang:kv_cache_memory_usage_gb"),
        )

    @staticmethod
    async def _server_info(client: Client) -> Json:
        current = await client.fetch("/server_info")
        return current.json or (await client.fetch("/get_server_info")).json
