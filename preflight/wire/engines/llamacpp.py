"""llama.cpp's llama-server."""

from urllib.parse import urlencode

from ...evidence.run import Identity
from .. import untrusted
from ..bootlog import BootLog
from ..client import Client
from ..metrics import Activity, Metrics
from ..reply import Reply
from ..untrusted import Json, as_count, as_dict, as_dicts, as_text
from .base import (
    SCORE_TIMEOUT_S,
    TOKENIZE_TIMEOUT_S,
    Engine,
    Memory,
    SeriesNames,
    ServedPrompt,
    as_ids,
    as_logprobs,
    digest,
    sampling_in,
    with_text,
)

# It scores one position a request, and only by listing its likeliest tokens.
_MOST_SCORED, _LISTED = 32, 100


class LlamaCpp(Engine):
    name = "llama.cpp"
    owners = ("llamacpp",)
    run_to_cap = {"ignore_eos": True}
    return_tokens = {"logprobs": True, "top_logprobs": 1}
    answers_any_name = True
    series = SeriesNames(
        running="llamacpp:requests_processing",
        queued="llamacpp:requests_deferred",
        prompt_tokens="llamacpp:prompt_tokens_total",
        output_tokens="llamacpp:tokens_predicted_total",
        steps="llamacpp:n_decode_total",
    )

    def names_of(self, card: Json) -> list[str]:
        aliases = card.get("aliases")
        return [*super().names_of(card), *map(str, aliases if isinstance(aliases, list) else [])]

    async def identify(self, client: Client, card: Json) -> Identity:
        props, meta = await _props(client, card), await _meta(client, card)
        # Both figures are for one slot, which is all that one request gets.
        window = meta.get("n_ctx") or as_dict(props.get("default_generation_settings")).get("n_ctx")
        facts = [props.get(key) for key in ("model_path", "chat_template", "total_slots")]
        return Identity(
            version=as_text(props.get("build_info")),
            fingerprint=digest(*facts, meta.get("size"), window) if props else None,
            context_limit=as_count(window) or None,
            # It draws this marker at random when it starts.
            boot_id=digest(props["media_marker"]) if "media_marker" in props else None,
        )

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        return len(await self._token_ids(client, request) or ()) or None

    async def read_prompt(self, client: Client, reply: Reply) -> ServedPrompt:
        return await with_text(client, reply, await self._token_ids(client, reply.request))

    def uncached(self) -> Json:
        return {"cache_prompt": False}

    async def score_tokens(
        self, client: Client, model: str, prompt: list[int], tokens: list[int]
    ) -> list[float] | None:
        body = {"model": model, "n_predict": 1, "n_probs": _LISTED} | self.uncached()
        scores: list[object] = []
        for index, token in enumerate(tokens[:_MOST_SCORED]):
            body["prompt"] = prompt + tokens[:index]
            page = (await client.fetch("/completion", body, timeout=SCORE_TIMEOUT_S)).json
            position = next(iter(as_dicts(page.get("completion_probabilities"))), {})
            if not (listed := as_dicts(position.get("top_logprobs"))):
                break
            # A token that is not listed is at most as likely as the last one that is.
            entry = next((entry for entry in listed if entry.get("id") == token), listed[-1])
            scores.append(entry.get("logprob"))
            # Later positions build on this fresh prefill, and on no other slot's.
            body |= {"cache_prompt": True, "id_slot": page.get("id_slot", -1)}
        return as_logprobs(scores)

    async def default_sampling(self, client: Client, card: Json, model: str) -> dict[str, float]:
        settings = as_dict((await _props(client, card)).get("default_generation_settings"))
        params = as_dict(settings.get("params"))
        return sampling_in(params | {"repetition_penalty": params.get("repeat_penalty")})

    @staticmethod
    async def _token_ids(client: Client, request: Json) -> list[int] | None:
        rendered = await client.fetch("/apply-template", request, timeout=TOKENIZE_TIMEOUT_S)
        if not (prompt := as_text(rendered.json.get("prompt"))):
            return None
        # Given `prompt` in place of `content`, this route answers 200 with no tokens.
        body = {"content": prompt, "add_special": True, "parse_special": True}
        body["model"] = request.get("model")
        page = await client.fetch("/tokenize", body, timeout=TOKENIZE_TIMEOUT_S)
        return as_ids(page.json.get("tokens"))

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json:
        body = super().thinking_fields(enabled, None)
        if enabled is False or effort == "none":
            body["reasoning_effort"] = "none"  # The one effort that the server itself acts on.
        if effort:
            body.setdefault("chat_template_kwargs", {})["reasoning_effort"] = effort
        return body

    async def memory(self, client: Client, card: Json) -> Memory:
        # With --kv-unified the slots share one window, and no route says so: the pool is unknown.
        props = await _props(client, card)
        slots = as_count(props.get("total_slots"))
        window = as_count(as_dict(props.get("default_generation_settings")).get("n_ctx"))
        return Memory(
            pool_tokens=window if slots == 1 else None,
            slots=slots,
            model_context=as_count((await _meta(client, card)).get("n_ctx_train")),
        )

    def memory_in_log(self, log: BootLog) -> Memory:
        log = log.since(r"load_model: loading model '")
        main, draft = log.split(r"(?:loading|creating \w+) draft (?:model|context)")
        slots = log.count(r"\bn_slots = (\d+)") or main.count(r": n_seq_max += (\d+)")
        context = log.count(r"(?:n_ctx_slot|new slot, n_ctx) = (\d+)") or main.count(
            r": n_ctx_(?:per_)?seq += (\d+)"
        )
        # The default log has no pool. Slots that share nothing have a window each.
        is_split = slots == 1 or log.has(r"kv_unified += '?false")
        caches, draft_caches = _gib_by_card(main), _gib_by_card(draft)
        return Memory(
            pool_tokens=main.count(r": n_ctx += (\d+)")
            or (slots * context if slots and context and is_split else None),
            slots=slots,
            engines=1,
            context=context,
            model_context=main.count(r"n_ctx_train(?: += | \()(\d+)"),
            cards=len(caches) if len(caches) > 1 else None,
            kv_gib=max(caches, default=None),
            draft_kv_gib=max(draft_caches, default=None),
        )

    async def activity(self, client: Client, card: Json) -> Activity:
        activity = self._activity_in(await Metrics.fetch(client, _of_model(card)))
        if activity.requests is not None:
            return activity
        # /metrics is off by default, and /slots is on.
        slots = as_dicts(untrusted.parse((await client.fetch("/slots" + _of_model(card))).raw))
        working = sum(slot.get("is_processing") is True for slot in slots)
        return Activity(running=working if slots else None)


def _gib_by_card(log: BootLog) -> list[float]:
    """A model with sliding-window layers has two caches, and each has a buffer on every device."""
    buffers = log.since(r": n_ctx += \d").sums(
        r"(?<!\S)(\S*) +KV buffer size = +(\d{1,12}(?:\.\d+)?) MiB"
    )
    on_cards = [
        mib for name, mib in buffers.items() if not name.startswith("CPU") and "Host" not in name
    ]
    return [mib / 1024 for mib in on_cards or buffers.values()]


def _of_model(card: Json) -> str:
    """In router mode each model is a process of its own, and a bare route is the router's."""
    is_routed = "status" in card or (card and "meta" not in card)
    return "?" + urlencode({"model": card["id"], "autoload": "false"}) if is_routed else ""


async def _props(client: Client, card: Json) -> Json:
    return (await client.fetch("/props" + _of_model(card))).json


async def _meta(client: Client, card: Json) -> Json:
    # A router lists a model's figures only once it is loaded.
    if _of_model(card):
        cards = as_dicts((await client.fetch("/v1/models")).json.get("data"))
        card = next((entry for entry in cards if entry.get("id") == card["id"]), card)
    return as_dict(card.get("meta"))
