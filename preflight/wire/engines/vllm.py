"""vLLM, and the simulator, which has its routes."""

import re

from ...evidence.run import Identity
from .. import shapes
from ..bootlog import BootLog
from ..client import Client
from ..metrics import Metrics
from ..shapes import Json
from .base import Engine, Memory, SeriesNames, count_by_messages, process_start

SIMULATOR = "preflight-sim"


class Vllm(Engine):
    name = "vllm"
    owners = ("vllm", SIMULATOR)
    run_to_cap = {"ignore_eos": True}
    series = SeriesNames(
        running="vllm:num_requests_running",
        queued="vllm:num_requests_waiting",
        prompt_tokens="vllm:prompt_tokens_total",
        output_tokens="vllm:generation_tokens_total",
        preemptions="vllm:num_preemptions_total",
        cached_tokens="vllm:prompt_tokens_cached_total",
        ttft="vllm:time_to_first_token_seconds",
        itl="vllm:inter_token_latency_seconds",
        ended="vllm:request_success_total",
        failed=("vllm:request_success_total", 'finished_reason=~"abort|error"'),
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

    def memory_in_log(self, log: BootLog) -> Memory:
        on_card = log.count(r"\bGPU KV cache size: ([\d,]+) tokens")
        on_host = log.count(r"\bCPU KV cache size: ([\d,]+) tokens")
        if with_host := log.count(r"GPU \+ host KV cache size: ([\d,]+) tokens"):
            on_host = with_host - (on_card or 0)
        elif on_card is None:
            on_card, on_host = on_host, None  # The CPU backend.
        return Memory(
            pool_tokens=on_card,
            host_tokens=on_host,
            slots=log.count(r"max_num_seqs'?[:=] ?(\d+)"),
            context=log.count(r"Maximum concurrency for ([\d,]+) tokens per request"),
            cards=log.count(r"tensor_parallel_size'?[:=] ?(\d+)"),
            # An extensible cache is sized after warm-up, in a line that follows "Available".
            kv_gib=log.number(
                r"(?:Available KV cache memory: |Extended KV cache to \d+ blocks \()([\d.]+) GiB"
            ),
        )


def _number(label: str | None) -> float | None:
    """Labels are strings, and may be "None"."""
    return float(label) if label and re.fullmatch(r"\d{1,15}(\.\d+)?", label) else None
