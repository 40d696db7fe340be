"""SGLang."""

from dataclasses import replace

from ...evidence.run import Identity
from .. import shapes
from ..bootlog import BootLog
from ..client import Client
from ..metrics import Activity, Metrics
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
    run_to_cap = {"ignore_eos": True}
    series = SeriesNames(
        running="sglang:num_running_reqs",
        queued="sglang:num_queue_reqs",
        prompt_tokens="sglang:prompt_tokens_total",
        output_tokens="sglang:generation_tokens_total",
        preemptions="sglang:num_retracted_requests_total",
        cached_tokens="sglang:cached_tokens_total",
        ttft="sglang:time_to_first_token_seconds",
        itl="sglang:inter_token_latency_seconds",
        ended="sglang:num_requests_total",
        failed=("sglang:num_aborted_requests_total", ""),
    )

    async def identify(self, client: Client, card: Json) -> Identity:
        identity = await super().identify(client, card)
        if info := await self._server_info(client):
            identity.version = shapes.text(info.get("version"))
            identity.fingerprint = digest(*map(info.get, _FINGERPRINTED))
            # It advertises the model's length even where the KV pool holds less.
            limits = [identity.context_limit, shapes.count(info.get("max_total_num_tokens"))]
            identity.context_limit = min(filter(None, limits), default=None)
        started = (await client.fetch("/v1/loads")).json.get("process_start_time")
        identity.boot_id = (
            f"{started:.3f}" if type(started) is float else await process_start(client)
        )
        return identity

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        return await count_by_messages(client, request)

    async def activity(self, client: Client) -> Activity:
        # /metrics is off by default, and /v1/loads is on.
        activity = await super().activity(client)
        if not (ranks := shapes.tables((await client.fetch("/v1/loads")).json.get("loads"))):
            return activity
        running, queued = (
            sum(shapes.count(rank.get(key)) or 0 for rank in ranks)
            for key in ("num_running_reqs", "num_waiting_reqs")
        )
        return replace(activity, running=running, queued=queued)

    async def memory(self, client: Client) -> Memory:
        info = await self._server_info(client)
        return Memory(
            pool_tokens=shapes.count(info.get("max_total_num_tokens")),
            slots=shapes.count(info.get("max_running_requests")),
            context=shapes.count(info.get("context_length")),
            cards=shapes.count(info.get("tp_size")),
            kv_gib=(await Metrics.fetch(client)).highest("sglang:kv_cache_memory_usage_gb"),
        )

    def memory_in_log(self, log: BootLog) -> Memory:
        pool = log.count(r"max_total_num_tokens=(\d+)")
        # Its GB are GiB. A "VA upper bound" line is no allocation, and does not match.
        allocated = r"KV [Cc]ache (?:is )?allocated\..*?#tokens: "
        sizes = r", (?:KV size: ([\d.]+)|K size: ([\d.]+) GB, V size: ([\d.]+))"
        return Memory(
            pool_tokens=pool or log.count(allocated + r"(\d+)"),
            slots=log.count(r"max_running_requests=(\d+)"),
            context=log.count(r"context_len=(\d+)"),
            cards=log.count(r"\btp_size=(\d+)"),
            kv_gib=log.number(allocated + r"\d+" + sizes),
        )

    @staticmethod
    async def _server_info(client: Client) -> Json:
        current = await client.fetch("/server_info")
        return current.json or (await client.fetch("/get_server_info")).json
