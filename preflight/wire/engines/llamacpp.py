"""llama.cpp's llama-server."""

from ...evidence.run import Identity
from .. import shapes
from ..bootlog import BootLog
from ..client import Client
from ..metrics import Activity
from ..shapes import Json
from .base import TOKENIZE_TIMEOUT_S, Engine, Memory, SeriesNames, digest


class LlamaCpp(Engine):
    name = "llama.cpp"
    owners = ("llamacpp",)
    run_to_cap = {"ignore_eos": True}
    series = SeriesNames(
        running="llamacpp:requests_processing",
        queued="llamacpp:requests_deferred",
        prompt_tokens="llamacpp:prompt_tokens_total",
        output_tokens="llamacpp:tokens_predicted_total",
    )

    def names_of(self, card: Json) -> list[str]:
        aliases = card.get("aliases")
        return [*super().names_of(card), *map(str, aliases if isinstance(aliases, list) else [])]

    async def identify(self, client: Client, card: Json) -> Identity:
        props = (await client.fetch("/props")).json
        meta = shapes.table(card.get("meta"))
        # Both figures are for one slot, which is all that one request gets.
        window = meta.get("n_ctx") or shapes.table(props.get("default_generation_settings")).get(
            "n_ctx"
        )
        facts = [props.get(key) for key in ("model_path", "chat_template", "total_slots")]
        return Identity(
            version=shapes.text(props.get("build_info")),
            fingerprint=digest(*facts, meta.get("size"), window) if props else None,
            context_limit=shapes.count(window) or None,
            # It draws this marker at random when it starts.
            boot_id=digest(props["media_marker"]) if "media_marker" in props else None,
        )

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        rendered = await client.fetch("/apply-template", request, timeout=TOKENIZE_TIMEOUT_S)
        if not (prompt := shapes.text(rendered.json.get("prompt"))):
            return None
        # Given `prompt` in place of `content`, this route answers 200 with no tokens.
        body = {"content": prompt, "add_special": True, "parse_special": True}
        page = await client.fetch("/tokenize", body, timeout=TOKENIZE_TIMEOUT_S)
        tokens = page.json.get("tokens")
        return len(tokens) if isinstance(tokens, list) and tokens else None

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json:
        body = super().thinking_fields(enabled, None)
        if effort:
            body.setdefault("chat_template_kwargs", {})["reasoning_effort"] = effort
        return body

    async def memory(self, client: Client) -> Memory:
        # With --kv-unified the slots share one window, and no route says so: the pool is unknown.
        props = (await client.fetch("/props")).json
        slots = shapes.count(props.get("total_slots"))
        window = shapes.count(shapes.table(props.get("default_generation_settings")).get("n_ctx"))
        cards = shapes.tables((await client.fetch("/v1/models")).json.get("data")) or [{}]
        return Memory(
            pool_tokens=window if slots == 1 else None,
            slots=slots,
            model_context=shapes.count(shapes.table(cards[0].get("meta")).get("n_ctx_train")),
        )

    def memory_in_log(self, log: BootLog) -> Memory:
        mib = log.number(r"KV buffer size = +([\d.]+) MiB")
        return Memory(
            pool_tokens=log.count(r": n_ctx += (\d+)"),
            slots=log.count(r": n_seq_max += (\d+)"),
            context=log.count(r": n_ctx_seq += (\d+)"),
            model_context=log.count(r": n_ctx_train += (\d+)"),
            kv_gib=mib and mib / 1024,
        )

    async def activity(self, client: Client) -> Activity:
        activity = await super().activity(client)
        if activity.requests is not None:
            return activity
        # /metrics is off by default, and /slots is on.
        slots = shapes.tables(shapes.parse((await client.fetch("/slots")).text))
        working = sum(slot.get("is_processing") is True for slot in slots)
        return Activity(running=working if slots else None)
