"""SGLang."""

import secrets
from dataclasses import replace

from ...evidence.run import Identity
from ..bootlog import BootLog
from ..client import Client
from ..metrics import Activity, Metrics
from ..reply import Reply
from ..untrusted import Json, as_count, as_dict, as_dicts, as_text
from .base import (
    NEUTRAL_SAMPLING,
    SCORE_TIMEOUT_S,
    Engine,
    Memory,
    SeriesNames,
    ServedPrompt,
    as_logprobs,
    count_by_messages,
    digest,
    process_start,
    prompt_by_messages,
)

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
    return_prompt = {"return_prompt_token_ids": True}
    # It gives no ids in a stream, and scales a reply's logprobs by any temperature but 0.
    return_tokens = {"logprobs": True, "return_token_ids": True, "stream": False, "temperature": 0}
    answers_any_name = True
    series = SeriesNames(
        running="sglang:num_running_reqs",
        queued="sglang:num_queue_reqs",
        prompt_tokens="sglang:prompt_tokens_total",
        output_tokens="sglang:generation_tokens_total",
        preemptions="sglang:num_retracted_requests_total",
        cached_tokens="sglang:cached_tokens_total",
        ttft="sglang:time_to_first_token_seconds",
        tpot="sglang:request_time_per_output_token_seconds",
        http="sglang:http_responses_total",
        itl="sglang:inter_token_latency_seconds",
        ended="sglang:num_requests_total",
        failed=("sglang:num_aborted_requests_total", ""),
    )

    async def identify(self, client: Client, card: Json) -> Identity:
        identity = await super().identify(client, card)
        if info := await self._server_info(client):
            identity.version = as_text(info.get("version"))
            identity.fingerprint = _fingerprint(info, (await client.fetch("/model_info")).json)
            # It advertises the model's length even where the KV pool holds less.
            limits = [identity.context_limit, as_count(info.get("max_total_num_tokens"))]
            identity.context_limit = min(filter(None, limits), default=None)
        started = (await client.fetch("/v1/loads")).json.get("process_start_time")
        identity.boot_id = (
            f"{started:.3f}" if type(started) is float else await process_start(client)
        )
        return identity

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        return await count_by_messages(client, request)

    async def read_prompt(self, client: Client, reply: Reply) -> ServedPrompt:
        return await prompt_by_messages(client, reply)

    def uncached(self) -> Json:
        return {"cache_salt": secrets.token_hex(16)}

    def adapters_of(self, model: str, cards: list[Json]) -> list[str]:
        # An adapter's bare name would be answered by the base model.
        return [f"{model}:{name}" for name in super().adapters_of(model, cards)]

    async def score_tokens(
        self, client: Client, model: str, prompt: list[int], tokens: list[int]
    ) -> list[float] | None:
        body: Json = {"input_ids": prompt + tokens, "sampling_params": {"max_new_tokens": 1}}
        body |= {"return_logprob": True, "logprob_start_len": len(prompt) - 1} | self.uncached()
        if ":" in model:
            base = (await self._server_info(client)).get("served_model_name")
            body |= {} if model == base else {"lora_path": model.rpartition(":")[2]}
        page = await client.fetch("/generate", body, timeout=SCORE_TIMEOUT_S)
        rows = as_dict(page.json.get("meta_info")).get("input_token_logprobs")
        rows = rows[-len(tokens) :] if isinstance(rows, list) else []
        # Each row is a logprob, a token's id and its text.
        if [row[1:2] if isinstance(row, list) else None for row in rows] != [[t] for t in tokens]:
            return None
        return as_logprobs([row[0] for row in rows])

    async def default_sampling(self, client: Client, card: Json, model: str) -> dict[str, float]:
        # Otherwise it reads its own copy of generation_config.json, which no route shows.
        ignores_the_model = (await self._server_info(client)).get("sampling_defaults") == "openai"
        return dict(NEUTRAL_SAMPLING) if ignores_the_model else {}

    async def activity(self, client: Client, card: Json) -> Activity:
        # /metrics is off by default, and /v1/loads is on.
        activity = await super().activity(client, card)
        if activity.prompt_tokens is not None and activity.preemptions is None:
            activity = replace(activity, preemptions=0)  # The series begins with the first.
        if not (ranks := await _ranks(client)):
            return activity
        return replace(
            activity,
            running=_total(ranks, "num_running_reqs") or 0,
            queued=_total(ranks, "num_waiting_reqs") or 0,
            steps=_total(ranks, "total_prefill_steps"),
            kv_used=_total(ranks, "num_used_tokens"),
        )

    async def memory(self, client: Client, card: Json) -> Memory:
        info, ranks = await self._server_info(client), await _ranks(client)
        engines = len(ranks) or as_count(info.get("dp_size")) or 1
        pool, slots = (
            _total(ranks, key) or (as_count(info.get(key)) or 0) * engines or None
            for key in ("max_total_num_tokens", "max_running_requests")
        )
        kv_gib = as_dict(ranks[0].get("memory")).get("kv_cache_gb") if ranks else None
        if not (isinstance(kv_gib, int | float) and 0 < kv_gib < 2**20):
            kv_gib = (await Metrics.fetch(client)).highest("sglang:kv_cache_memory_usage_gb")
        return Memory(
            pool_tokens=pool,
            slots=slots,
            engines=engines,
            context=as_count(info.get("context_length")),
            cards=as_count(info.get("tp_size")),
            kv_gib=kv_gib,
            block_tokens=as_count(info.get("page_size")),
        )

    def memory_in_log(self, log: BootLog) -> Memory:
        log = log.since(r"\bserver_args=")
        # Its GB are GiB. A "VA upper bound" line is no allocation, and does not match.
        allocated = r"KV [Cc]ache (?:is )?allocated\..{0,80}?#tokens: "
        pool = log.count(r"max_total_num_tokens=(\d+)") or log.count(allocated + r"(\d+)")
        sizes = r", (?:KV size: ([\d.]+)|K size: ([\d.]+) GB, V size: ([\d.]+))"
        # A draft model has a cache of as many tokens, and far fewer bytes.
        caches = sorted(set(log.numbers(f"{allocated}{pool}{sizes}")))
        # Sliding-window layers have a second cache, which is part of the same pool.
        if caches and (windowed := log.count(r"\bswa_layer_tokens=(\d+)")):
            full = caches.pop()
            if windowed == pool:
                second = caches.pop() if caches else full
            else:
                second = max(log.numbers(f"{allocated}{windowed}{sizes}"), default=0)
            caches.append(full + second)
        slots = log.count(r"max_running_requests=(\d+)")
        engines = log.count(r"\bdp_size'?[:=] ?(\d+)") or len(set(log.numbers(r"\bDP(\d+)\b"))) or 1
        return Memory(
            pool_tokens=pool and pool * engines,
            slots=slots and slots * engines,
            engines=engines,
            context=log.count(r"context_len=(\d+)"),
            cards=log.count(r"\btp_size'?[:=] ?(\d+)"),
            kv_gib=caches[-1] if caches else None,
            draft_kv_gib=caches[0] if len(caches) > 1 else None,
        )

    @staticmethod
    async def _server_info(client: Client) -> Json:
        current = await client.fetch("/server_info")
        return current.json or (await client.fetch("/get_server_info")).json


def _fingerprint(at_start: Json, now: Json) -> str:
    """Weights can be swapped while it runs, and only /model_info shows that."""
    facts = [now.get(key) or at_start.get(key) for key in _FINGERPRINTED]
    version = now.get("weight_version")
    # Left out until it moves, so that the fingerprints in stored evidence stay true.
    if version not in (None, at_start.get("weight_version", "default")):
        facts.append(version)
    return digest(*facts)


async def _ranks(client: Client) -> list[Json]:
    return as_dicts((await client.fetch("/v1/loads")).json.get("loads"))


def _total(ranks: list[Json], key: str) -> int | None:
    told = [count for rank in ranks if (count := as_count(rank.get(key))) is not None]
    return sum(told) if told else None
