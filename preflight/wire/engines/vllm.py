"""vLLM, and the simulator, which has its routes."""

import re

from ...evidence.run import Identity
from .. import shapes
from ..client import Client
from ..metrics import Metrics
from ..shapes import Json
from .base import Engine, Memory, SeriesNames, count_by_messages, process_start

SIMULATOR = "preflight-sim"


class Vllm(Engine):
    name = "vllm"
    owners = ("vllm", SIMULATOR)
    series = SeriesNames(
        running="vllm:num_requests_running",
        queued="vllm:num_requests_waiting",
        prompt_tokens="vllm:prompt_tokens_total",
        output_tokens="vllm:generation_tokens_total",
        preemptions="vllm:num_preemptions_total",
        cached_tokens="vllm:prompt_tokens_cached_total",
        ttft="vllm:time_to_first_token_seconds",
        itl="vllm:inter_token_latency_seconds",
    )

    async def identify(self, client: Client, card: Json) -> Identity:
        # The fingerprint comes with each reply: a hash of model, quantisation and speculation.
        identity = await super().identify(client, card)
        identity.version = shapes.text((await client.fetch("/version")).json.get("version"))
        identity.boot_id = await process_start(client)
        return identity

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        return await count_by_messages(client, request)

    async def memory(self, client: Client) -> Memory:
        samples = (await Metrics.fetch(client)).samples("vllm:cache_config_info")
        labels = samples[0][0] if samples else {}
        # Blocks x block size would be wrong for hybrid models, so only the token count is read.
        pool = _number(labels.get("kv_cache_size_tokens"))
        return Memory(
            pool_tokens=round(pool) if pool else None,
            gpu_fraction=_number(labels.get("gpu_memory_utilization")),
        )


def _number(label: str | None) -> float | None:
    """Labels are strings, and may be "None"."""
    return float(label) if label and re.fullmatch(r"\d{1,15}(\.\d+)?", label) else None
