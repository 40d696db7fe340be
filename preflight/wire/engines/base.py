"""An engine of which we know only the OpenAI API. The others override what they add."""

import hashlib
from dataclasses import dataclass, field, fields
from typing import ClassVar

import orjson

from ...evidence.run import Identity
from ..bootlog import BootLog
from ..client import Client
from ..metrics import Activity, Metrics
from ..reply import Reply
from ..untrusted import Json, as_count, as_dicts, as_text, dumps

# Tokenizing a million tokens takes a server far longer than answering any other route.
TOKENIZE_TIMEOUT_S = 120
# Scoring is a whole uncached prefill, with the output layer run at every position.
SCORE_TIMEOUT_S = 600
# Sampling that leaves the model's distribution as it is.
NEUTRAL_SAMPLING: dict[str, float] = {
    "temperature": 1,
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
}


@dataclass(frozen=True)
class SeriesNames:
    """The names of the engine's Prometheus series, by what they measure."""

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
    """What an engine reports of its KV pool. A field is None if it is not reported."""

    # This covers all data-parallel engines. Each has an equal share, and a session stays in one.
    pool_tokens: int | None = None
    slots: int | None = None
    engines: int | None = None
    context: int | None = None
    model_context: int | None = None
    cards: int | None = None
    kv_gib: float | None = None  # This is for one card.
    draft_kv_gib: float | None = None
    host_tokens: int | None = None
    # The prefix cache works in blocks of this many tokens.
    block_tokens: int | None = field(default=None, compare=False)
    # This is a share of the card's whole memory. SGLang's fraction means something else.
    gpu_fraction: float | None = None

    def sessions_of(self, depth: int) -> int:
        engines = self.engines or 1
        return (self.pool_tokens or 0) // engines // depth * engines


@dataclass(frozen=True)
class ServedPrompt:
    """The prompt that a serve made of a request. What the serve does not show is None."""

    reply: Reply
    token_ids: list[int] | None = None
    text: str | None = None

    @property
    def tokens(self) -> int | None:
        """Return the prompt's length by the reply's usage."""
        return self.reply.prompt_tokens or None


class Engine:
    name: ClassVar[str | None] = None
    owners: ClassVar[tuple[str, ...]] = ()
    series: ClassVar[SeriesNames] = SeriesNames()
    # Request fields that make a reply run to its token cap, as a benchmark needs.
    run_to_cap: ClassVar[Json] = {}
    # Request fields that have a chat reply carry its prompt, for `read_prompt`.
    return_prompt: ClassVar[Json] = {}
    # Request fields that have a chat reply carry what `score_tokens` is compared with.
    return_tokens: ClassVar[Json] = {}
    answers_any_name: ClassVar[bool] = False
    # For an engine whose routes have no /v1, this is the route that lists its models.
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
        """Recognise this engine. This is called only if the model list's `owned_by` names none."""
        return False

    def names_of(self, card: Json) -> list[str]:
        """Return the names by which an entry of the model list may be requested."""
        return [str(card.get("id"))]

    async def identify(self, client: Client, card: Json) -> Identity:
        return Identity(context_limit=as_count(card.get("max_model_len")) or None)

    def version_in(self, headers: dict[str, str]) -> str | None:
        """Return the version, for an engine that reports it only in a reply."""
        return None

    async def count_tokens(self, client: Client, request: Json) -> int | None:
        """Return the length of the request's prompt, template included, without generating."""
        return None

    async def read_prompt(self, client: Client, reply: Reply) -> ServedPrompt:
        """Return the token ids or the text of the prompt behind a chat reply."""
        return ServedPrompt(reply)

    def uncached(self) -> Json:
        """Return the request fields that keep one request away from the prefix cache."""
        return {}

    def adapters_of(self, model: str, cards: list[Json]) -> list[str]:
        """Return the names by which the listed LoRA adapters of a model are requested."""
        return [str(card["id"]) for card in cards if card.get("parent") == model != card["id"]]

    async def score_tokens(
        self, client: Client, model: str, prompt: list[int], tokens: list[int]
    ) -> list[float] | None:
        """Return the logprobs of `tokens` after `prompt`, or of their start, computed uncached."""
        return None

    async def default_sampling(self, client: Client, card: Json, model: str) -> dict[str, float]:
        """Return what a chat request gets if it sets no sampling, as far as the serve shows it."""
        return {}

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json:
        body: Json = {"reasoning_effort": effort} if effort else {}
        if enabled is not None:
            # Qwen and GLM templates read the first name; DeepSeek and Kimi read the second.
            body["chat_template_kwargs"] = {"enable_thinking": enabled, "thinking": enabled}
        return body

    def reworded(self, refused: Reply) -> "tuple[Engine, Json] | None":
        """If a refusal reveals another dialect, return that dialect and the fields to change."""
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
        names = [figure.name for figure in fields(Activity)]
        return Activity(**{name: metrics.total(getattr(self.series, name)) for name in names})


async def count_by_messages(client: Client, request: Json) -> int | None:
    return as_count((await _tokenize_messages(client, request)).get("count")) or None


async def prompt_by_messages(client: Client, reply: Reply) -> ServedPrompt:
    """Prefer the reply's own ids, because vLLM's /tokenize renders gpt-oss unlike its chat."""
    holders = [reply.json, *as_dicts(reply.json.get("choices"))]
    ids = next(filter(None, (as_ids(holder.get("prompt_token_ids")) for holder in holders)), None)
    ids = ids or as_ids((await _tokenize_messages(client, reply.request)).get("tokens"))
    return await with_text(client, reply, ids, skip_special_tokens=False)


async def with_text(
    client: Client, reply: Reply, ids: list[int] | None, **fields: object
) -> ServedPrompt:
    """Add the serve's own reading of the ids, which shows whether it has another vocabulary."""
    if not ids:
        return ServedPrompt(reply)
    page = await client.fetch("/detokenize", {"model": reply.asked.model, "tokens": ids} | fields)
    # vLLM, SGLang and llama.cpp each have their own name for it.
    texts = (as_text(page.json.get(key)) for key in ("prompt", "text", "content"))
    return ServedPrompt(reply, ids, next(filter(None, texts), None))


def as_ids(value: object) -> list[int] | None:
    is_ids = isinstance(value, list) and all(as_count(token) is not None for token in value)
    return value if isinstance(value, list) and is_ids and value else None


def as_logprobs(values: list[object]) -> list[float] | None:
    numbers = [float(value) for value in values if isinstance(value, int | float)]
    return numbers if numbers and len(numbers) == len(values) else None


def sampling_in(table: Json) -> dict[str, float]:
    known = {name: table.get(name) for name in NEUTRAL_SAMPLING}
    return {name: value for name, value in known.items() if isinstance(value, int | float)}


async def _tokenize_messages(client: Client, request: Json) -> Json:
    """Ask the /tokenize route that vLLM and SGLang share."""
    wanted = ("model", "messages", "tools", "chat_template_kwargs", "reasoning_effort")
    body = {key: request[key] for key in wanted if key in request}
    return (await client.fetch("/tokenize", body, timeout=TOKENIZE_TIMEOUT_S)).json


async def process_start(client: Client) -> str | None:
    samples = (await Metrics.fetch(client)).samples("process_start_time_seconds")
    return f"{min(value for _, value in samples):.3f}" if samples else None


def digest(*facts: object) -> str:
    return hashlib.sha256(orjson.dumps([dumps(fact) for fact in facts])).hexdigest()[:16]
