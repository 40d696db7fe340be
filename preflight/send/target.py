"""A serve that has been found: its engine, its model, and how a request to it is written."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..config.tier import Tier
from ..evidence.run import Identity
from ..wire.client import Client
from ..wire.engines import Engine
from ..wire.engines.base import Memory
from ..wire.engines.vllm import SIMULATOR
from ..wire.metrics import Activity
from ..wire.protocols import PROTOCOLS, Protocol
from ..wire.reply import Problem, Reply
from ..wire.request import Request, Turn
from ..wire.untrusted import Json, as_dict, excerpt
from .pacing import Pacer
from .substitutes import substituted, uncacheable
from .watchdog import Watchdog

# Never change this prompt: its token count is compared between runs to show a changed template.
FIXED_PROMPT = "Say hello in one short sentence."
# Greedy decoding sends some thinking models into loops; their makers advise these values.
_THINKING_SAMPLING = {"temperature": 0.6, "top_p": 0.95}
# SGLang keeps a few tokens of the window for itself.
_RESERVED_TOKENS = 8


def fresh_prompt() -> str:
    """Return a prompt that no cache can answer, whatever the run's seed."""
    return f"This is note {secrets.token_hex(5)}. {FIXED_PROMPT}"


@dataclass
class Target:
    tier: Tier
    client: Client
    engine: Engine
    model: str
    cards: list[Json]
    identity: Identity = field(default_factory=Identity)
    # Assumed until a reply shows otherwise.
    thinks: bool = True
    # Fields that turn off a response cache in front of the serve. Every request has them.
    no_cache: Json = field(default_factory=dict)
    pacer: Pacer = field(default_factory=Pacer)

    @cached_property
    def watchdog(self) -> Watchdog:
        return Watchdog(self.tier.timeout, self.activity, self._probe)

    @property
    def api(self) -> str:
        return self.tier.api[0]

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.api]

    def over(self, api: str) -> "Target":
        """Return the same serve, with its requests written for another API."""
        if api == self.api:
            return self
        other = replace(self, tier=self.tier.over(api), identity=self.identity.model_copy())
        other.watchdog.speed = self.watchdog.speed
        return other

    @property
    def model_names(self) -> list[str]:
        return [name for card in self.cards for name in self.engine.names_of(card)]

    @property
    def simulated(self) -> bool:
        return any(card.get("owned_by") == SIMULATOR for card in self.cards)

    @property
    def card(self) -> Json:
        return next((card for card in self.cards if self.model in self.engine.names_of(card)), {})

    @property
    def names_of_model(self) -> list[str]:
        """Return every name under which the serve lists this model."""
        return self.engine.names_of(self.card) if self.card else []

    @property
    def wrong_name(self) -> Problem | None:
        """Return a problem if the model is unlisted, and the engine would answer with another."""
        if not self.engine.answers_any_name or self.card or not self.cards:
            return None
        listed = excerpt(", ".join(self.model_names))
        return Problem("model-not-listed", f"it was asked for {self.model!r}, and has {listed}")

    def request(
        self,
        messages: list[Json],
        *,
        stream: bool,
        thinking: bool | None = None,
        fields: Mapping[str, object] = {},
    ) -> Request:
        """Write a request with the tier's sampling and thinking mode, or with `thinking`."""
        tier = self.tier
        if thinking is None and tier.thinking_mode != "default":
            thinking = tier.thinking_mode == "enabled"
        thinks = self.thinks if thinking is None else thinking
        body: Json = {"model": self.model, "messages": messages}
        body |= _THINKING_SAMPLING if thinks else {"temperature": 0}
        body |= tier.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        body |= tier.extra_body | self.no_cache
        effort = None if thinking is False else tier.reasoning_effort
        if (switch := self.protocol.thinking_fields(thinking, effort)) is None:
            switch = self.engine.thinking_fields(thinking, effort)
        for key, value in switch.items():
            body[key] = as_dict(body.get(key)) | value if isinstance(value, dict) else value
        body["stream"] = stream
        if stream:
            body["stream_options"] = {"include_usage": True}
        return Request(body).with_fields(fields)

    def short_request(self, text: str = FIXED_PROMPT, *, max_tokens: int = 16) -> Request:
        messages = [Turn("user", text).message]
        request = self.request(messages, stream=False, fields={"max_tokens": max_tokens})
        # The fixed prompt must not change, and a cache must not give its old token count.
        return uncacheable(request) if text == FIXED_PROMPT else request

    def thinking_room(self, spare_tokens: int | None, *, thinks: bool | None = None) -> int:
        """Return the tokens to allow for reasoning, out of those that the window can spare."""
        wanted = self.tier.reasoning_tokens if (self.thinks if thinks is None else thinks) else 0
        return wanted if spare_tokens is None else max(0, min(wanted, spare_tokens))

    def token_cap(self, answer: int, prompt_tokens: int, *, thinks: bool | None = None) -> int:
        """Return a request's `max_tokens`: its answer's budget, and room to think if that fits."""
        limit = self.identity.context_limit
        spare = None if limit is None else limit - prompt_tokens - answer - _RESERVED_TOKENS
        return answer + self.thinking_room(spare, thinks=thinks)

    def prepare(self, request: Request) -> Reply:
        return self.client.prepare(request, self.api)

    async def count_tokens(self, request: Request) -> int | None:
        """Ask the engine's tokenize route, which renders a prompt only as chat does."""
        if self.api == "chat":
            with self.watchdog.while_alive():
                return await self.engine.count_tokens(self.client, request.fields)
        return None

    async def learn(self, first: Reply) -> None:
        has_thought = bool(first.reasoning.strip() or first.reasoning_tokens)
        self.thinks = self.tier.thinking_mode == "enabled" or has_thought
        if first.status is not None:
            self.identity = await self.engine.identify(self.client, self.card)
        identity = self.identity
        identity.engine = self.engine.name
        version = identity.version or self.engine.version_in(first.headers)
        identity.version = version and excerpt(version)
        identity.fingerprint = identity.fingerprint or first.fingerprint
        identity.template_tokens = None if substituted(first) else first.prompt_tokens

    async def activity(self) -> Activity:
        return await self.engine.activity(self.client, self.card)

    async def memory(self) -> Memory:
        return await self.engine.memory(self.client, self.card)

    async def _probe(self) -> Reply:
        """Test a silent serve. This can't wait for the sender, whose slots may all be stuck."""
        reply = self.prepare(self.short_request(fresh_prompt(), max_tokens=1))
        await self.client.send(reply)
        reply.failure = reply.failure or substituted(reply)
        return reply
