"""vLLM, and the simulator, which has its routes."""

import re
import secrets

from ...evidence.run import Identity
from ..bootlog import BootLog
from ..client import Client
from ..metrics import Metrics
from ..reply import Reply
from ..untrusted import Json, as_dict, as_dicts, as_text
from .base import (
    NEUTRAL_SAMPLING,
    SCORE_TIMEOUT_S,
    Engine,
    Memory,
    SeriesNames,
    ServedPrompt,
    as_logprobs,
    count_by_messages,
    process_start,
    prompt_by_messages,
    sampling_in,
)

SIMULATOR = "preflight-sim"


class Vllm(Engine):
    name = "vllm"
    owners = ("vllm", SIMULATOR)
    run_to_cap = {"ignore_eos": True}
    return_prompt = {"return_token_ids": True}
    return_tokens = {"logprobs": True, "return_token_ids": True}
    series = SeriesNames(
        running="vllm:num_requests_running",
        queued="vllm:num_requests_waiting",
        prompt_tokens="vllm:prompt_tokens_total",
        output_tokens="vllm:generation_tokens_total",
        preemptions="vllm:num_preemptions_total",
        steps="vllm:iteration_tokens_total_count",
        kv_used="vllm:kv_cache_usage_perc",
        cached_tokens="vllm:prompt_tokens_cached_total",
        ttft="vllm:time_to_first_token_seconds",
        tpot="vllm:request_time_per_output_token_seconds",
        http="http_requests_total",
        itl="vllm:inter_token_latency_seconds",
        ended="vllm:request_success_total",
        failed=("vllm:request_success_total", 'finished_reason=~"abort|error"'),
    )

    async def identify(self, client: Client, card: Json) -> Identity:
        # The fingerprint comes with each reply: a hash of model, quantisation and speculation.
        identity = await super().identify(client, card)
        identity.version = as_text((await client.fetch("/version")).json.get("version"))
        identity.boot_id = await process_start(client)
        return identity

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        return await count_by_messages(client, request)

    async def read_prompt(self, client: Client, reply: Reply) -> ServedPrompt:
        return await prompt_by_messages(client, reply)

    def uncached(self) -> Json:
        return {"cache_salt": secrets.token_hex(16)}

    async def score_tokens(
        self, client: Client, model: str, prompt: list[int], tokens: list[int]
    ) -> list[float] | None:
        body = {"model": model, "prompt": prompt + tokens, "max_tokens": 1, "prompt_logprobs": 0}
        url = f"{client.base_url}/completions"
        page = await client.fetch(url, body | self.uncached(), timeout=SCORE_TIMEOUT_S)
        choice = next(iter(as_dicts(page.json.get("choices"))), {})
        positions = as_dicts(choice.get("prompt_logprobs"))[-len(tokens) :]
        pairs = zip(positions, tokens, strict=False)
        return as_logprobs([as_dict(at.get(str(token))).get("logprob") for at, token in pairs])

    async def default_sampling(self, client: Client, card: Json, model: str) -> dict[str, float]:
        # Recent releases have this route only with --enable-scale-out. It generates nothing.
        body = {"model": model, "messages": [{"role": "user", "content": "Hello."}]}
        page = await client.fetch("/v1/chat/completions/render", body)
        params = as_dict(page.json.get("sampling_params"))
        return NEUTRAL_SAMPLING | sampling_in(params) if params else {}

    def reworded(self, refused: Reply) -> tuple[Engine, Json] | None:
        switch = as_dict(refused.request.get("chat_template_kwargs"))
        enabled = switch.get("enable_thinking")
        ours = isinstance(enabled, bool) and switch == {
            "enable_thinking": enabled,
            "thinking": enabled,
        }
        if not (ours and refused.status == 400 and "Mistral tokenizer" in refused.raw):
            return None
        engine = VllmWithMistralTokenizer()
        fields = engine.thinking_fields(enabled, refused.asked.reasoning_effort)
        return engine, {"chat_template_kwargs": None} | fields

    async def memory(self, client: Client, card: Json) -> Memory:
        samples = (await Metrics.fetch(client)).samples("vllm:cache_config_info")
        engines = list({labels.get("engine"): labels for labels, _ in samples}.values()) or [{}]
        # Blocks x block size would be wrong for hybrid models, so only the token count is read.
        pools = [round(_number(labels.get("kv_cache_size_tokens")) or 0) for labels in engines]
        return Memory(
            pool_tokens=min(pools) * len(engines) or None,
            engines=len(engines),
            block_tokens=round(_number(engines[0].get("block_size")) or 0) or None,
            gpu_fraction=_number(engines[0].get("gpu_memory_utilization")),
        )

    def memory_in_log(self, log: BootLog) -> Memory:
        log = log.since(r"non-default args: |\bargs: Namespace\(")
        context = log.count(r"Maximum concurrency for ([\d,]+) tokens per request")
        cards = log.count(r"tensor_parallel_size'?[:=] ?(\d+)")
        # Some releases log a size for each card, and the smallest is the limit.
        sizes = log.numbers(r"\bGPU KV cache size: ([\d,]+) tokens")[-(cards or 1) :]
        on_card = round(min(sizes)) if sizes else _in_blocks(log, context)
        on_host = log.count(r"\bCPU KV cache size: ([\d,]+) tokens")
        if with_host := log.count(r"GPU \+ host KV cache size: ([\d,]+) tokens"):
            on_host = with_host - (on_card or 0)
        elif on_card is None:
            on_card, on_host = on_host, None  # The CPU backend.
        slots, engines = log.count(r"max_num_seqs'?[:=] ?(\d+)"), _engines(log)
        return Memory(
            pool_tokens=on_card and on_card * engines,
            host_tokens=on_host and on_host * engines,
            slots=slots and slots * engines,
            engines=engines,
            context=context or log.count(r"\bmax_seq_len=(\d+)"),
            cards=cards,
            # An extensible cache is sized after warm-up, in a line that follows "Available".
            kv_gib=log.number(
                r"(?:Available KV cache memory: |Extended KV cache to \d+ blocks \("
                r"|reserved for KV Cache is )([\d.]+) ?GiB"
            ),
        )


class VllmWithMistralTokenizer(Vllm):
    """This vLLM has no chat template, and refuses any argument for one."""

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json:
        effort = {True: effort or "high", False: "none", None: effort}[enabled]
        return {"reasoning_effort": effort} if effort else {}


def _engines(log: BootLog) -> int:
    logged = len(set(log.numbers(r"\(EngineCore_(?:DP)?(\d+)")))
    # Behind a load balancer of its own, each rank is a serve by itself.
    if log.has(r"data_parallel_rank'?[:=] ?\d|data_parallel_(external|hybrid)_lb'?[:=] ?True"):
        return logged or 1
    return round(max(1, logged, *log.numbers(r"data_parallel_size'?[:=] ?(\d+)")))


def _in_blocks(log: BootLog, context: int | None) -> int | None:
    """Older releases count blocks, whose size is an argument or follows from the concurrency."""
    blocks = log.count(r"# (?:GPU|cuda|rocm) blocks: (\d+)")
    size = log.count(r"\bblock_size'?[:=] ?(\d+)")
    if blocks and context and (share := log.number(r"tokens per request: ([\d.]+)x")):
        size = round(context * share / blocks)
    return blocks * size if blocks and size else None


def _number(label: str | None) -> float | None:
    """Parse a number from a label, which is a string and may be "None"."""
    return float(label) if label and re.fullmatch(r"\d{1,15}(\.\d+)?", label) else None
