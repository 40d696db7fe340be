"""An engine of which we know only the OpenAI API. The others override what they add."""

import hashlib
from dataclasses import dataclass, fields
from typing import ClassVar

import orjson

from ...evidence.run import Identity
from ..bootlog import BootLog
from ..client import Client
from ..metrics import Activity, Metrics
from ..reply import Reply
from ..untrusted import Json, as_count, as_dicts, dumps

# Tokenizing a million tokens takes a server far longer than answering any other route.
TOKENIZE_TIMEOUT_S = 120


@dataclass(frozen=True)
class SeriesNames:
    """The engine's Prometheus series, by what they tell."""

    running: str | None = None
    queued: str | None = None
    prompt_tokens: str | None = None
    output_tokens: str | None = None
    preemptions: str | None = None
    steps: str | None = None
    kv_used: str | None = None
    cached_tokens: str | None = None
    ttft: str | None = None
    # The mean for each request, and each step's gap, which older releases alone have.
    tpot: str | None = None
    itl: str | None = None
    ended: str | None = None
    # Those of the ended requests that failed: a series, and a PromQL label matcher.
    failed: tuple[str, str] | None = None
    # Replies by route and status, where requests that never reached the engine are counted.
    http: str | None = None


@dataclass(frozen=True)
class Memory:
    """What an engine reports of its KV pool; None where it does not tell."""

    # Of all data-parallel engines together. Each has an equal share, and a session lies in one.
    pool_tokens: int | None = None
    slots: int | None = None
    engines: int | None = None
    context: int | None = None
    model_context: int | None = None
    cards: int | None = None
    kv_gib: float | None = None  # On one card.
    draft_kv_gib: float | None = None
    host_tokens: int | None = None
    # Of the card's whole memory. SGLang's fraction means something else, and is not this.
    gpu_fraction: float | None = None

    def sessions_of(self, depth: int) -> int:
        engines = self.engines or 1
        return (self.pool_tokens or 0) // engines // depth * engines


class Engine:
    name: ClassVar[str | None] = None
    owners: ClassVar[tuple[str, ...]] = ()
    series: ClassVar[SeriesNames] = SeriesNames()
    # Request fields that make a reply run to its token cap, as a benchmark needs.
    run_to_cap: ClassVar[Json] = {}
    answers_any_name: ClassVar[bool] = False
    # For an engine whose routes have no /v1: the one that tells its models.
    models_at_root: ClassVar[str | None] = None
    # These request fields have no equivalent on this engine.
    lacks: ClassVar[frozenset[str]] = frozenset()

    def cards_in(self, page: Json) -> list[Json]:
        """Return the model list in the reply of `models_at_root`, if this engine wrote it."""
        return [card for card in as_dicts(page.get("data")) if card.get("owned_by") in self.owners]

    def in_dialect(self, body: Json, api: str) -> Json:
        """Return an API's body with this engine's own names for its fields."""
        return body

    async def recognises(self, client: Client) -> bool:
        """Asked only where the `owned_by` of the model list names no engine."""
        return False

    def names_of(self, card: Json) -> list[str]:
        """The names under which an entry of the model list may be asked for."""
        return [str(card.get("id"))]

    async def identify(self, client: Client, card: Json) -> Identity:
        return Identity(context_limit=as_count(card.get("max_model_len")) or None)

    def version_in(self, headers: dict[str, str]) -> str | None:
        """The version, for an engine that tells it only with a reply."""
        return None

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        """The length of the request's prompt, template included, without generating."""
        return None

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json:
        body: Json = {"reasoning_effort": effort} if effort else {}
        if enabled is not None:
            # Qwen and GLM templates read the first name; DeepSeek and Kimi read the second.
            body["chat_template_kwargs"] = {"enable_thinking": enabled, "thinking": enabled}
        return body

    def reworded(self, refused: Reply) -> "tuple[Engine, Json] | None":
        """Where a refusal shows that this build has another dialect: it, and fields to change."""
        return None

    async def memory(self, client: Client, card: Json) -> Memory:
        return Memory()

    def memory_in_log(self, log: BootLog) -> Memory:
        return Memory()

    async def activity(self, client: Client, card: Json) -> Activity:
        if self.series.running is None:
            return Activity()
        return self._activity_in(await Metrics.fetch(client))

    def _activity_in(self, metrics: Metrics) -> Activity:
        names = [field.name for field in fields(Activity)]
        return Activity(**{name: metrics.total(getattr(self.series, name)) for name in names})


async def count_by_messages(client: Client, request: Json) -> int | None:
    """The /tokenize route that vLLM and SGLang share."""
    wanted = ("model", "messages", "tools", "chat_template_kwargs", "reasoning_effort")
    body = {key: request[key] for key in wanted if key in request}
    page = await client.fetch("/tokenize", body, timeout=TOKENIZE_TIMEOUT_S)
    return as_count(page.json.get("count")) or None


async def process_start(client: Client) -> str | None:
    samples = (await Metrics.fetch(client)).samples("process_start_time_seconds")
    return f"{min(value for _, value in samples):.3f}" if samples else None


def digest(*facts: object) -> str:
    return hashlib.sha256(orjson.dumps([dumps(fact) for fact in facts])).hexdigest()[:16]
