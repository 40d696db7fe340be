"""A serve that has been found: its engine, its model, and how a request to it is written."""

import logging
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import anyio

from ..config.tier import Tier
from ..config.units import spoken_duration
from ..errors import UsageError, suggest
from ..evidence.codes import advise, finding
from ..evidence.document import Finding, over
from ..evidence.run import Identity
from .client import ROUTE_TIMEOUT_S, Client
from .engines import ENGINES, UNKNOWN, Engine
from .engines.base import Memory
from .engines.vllm import SIMULATOR
from .exchange import Exchange
from .metrics import Activity
from .pacing import Pacer
from .protocols import PROTOCOLS, Protocol, protocol_named
from .reply import Problem, Reply
from .request import Request, Turn
from .speed import Work
from .stand_ins import CACHED, FELL_BACK, NO_CACHE, is_litellm_hit, stand_in, uncacheable
from .timed import TimedReader
from .untrusted import Json, as_dict, as_dicts, excerpt, one_line
from .watchdog import Watchdog

# Never change this prompt: its token count is compared between runs to show a changed template.
FIXED_PROMPT = "Say hello in one short sentence."
# Greedy decoding sends some thinking models into loops; their makers advise these values.
_THINKING_SAMPLING = {"temperature": 0.6, "top_p": 0.95}
_POLL_S = 0.5
# SGLang keeps a few tokens of the window for itself.
_RESERVED_TOKENS = 8

log = logging.getLogger(__name__)


def fresh_prompt() -> str:
    """A prompt that no cache can answer, whatever the run's seed."""
    return f"This is note {secrets.token_hex(5)}. {FIXED_PROMPT}"


class UnreachableError(Exception):
    """Nothing that could be tested answers at the URL."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem

    def finding(self, given: Collection[str]) -> Finding:
        """Nothing was shown to be wrong with the serve, unless another answered in its place."""
        found = finding(
            *self.problem, effect=None if self.problem.code == FELL_BACK else "inconclusive"
        )
        advise([found], given)
        return found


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
    # Sent with every request, where a cache in front of the serve has to be told to keep out.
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
        """The same serve, asked by another API."""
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
        """Every name under which the serve lists this model."""
        return self.engine.names_of(self.card) if self.card else []

    @property
    def wrong_name(self) -> Problem | None:
        """Set where the engine answers to a name that it does not list, with whatever it has."""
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
        """A request in this tier's manner. `thinking` overrides the tier's mode."""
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

    async def send(self, reply: Reply, *, hang_up: Callable[[Reply], bool] | None = None) -> None:
        """Send `reply.request` and fill `reply` in, for as long as the serve shows life."""
        await self.watchdog.run(reply, partial(self.client.send, reply, hang_up=hang_up))
        if reply.api is None:
            reply.failure = reply.failure or stand_in(reply)
        elif changes := self._changes_after(reply):
            log.debug("asking again, with other values for %s", ", ".join(changes))
            again = self.client.prepare_body(
                Request(reply.request).with_fields(changes).fields, reply.api
            )
            vars(reply).clear()
            vars(reply).update(vars(again))
            await self.send(reply, hang_up=hang_up)
        elif (other := stand_in(reply)) is None:
            self.watchdog.speed.note(reply)
        # The fixed prompt may be in any cache, and is no proof of life anyway.
        elif other.code != CACHED or reply.asked.turns != [Turn("user", FIXED_PROMPT)]:
            reply.failure = other

    async def send_timed(
        self, reader: TimedReader, reply: Reply, content: bytes, prompt_tokens: int
    ) -> None:
        """`content` is the request, encoded before the clock started."""
        exchange = Exchange(reply, content, self.client.redact)
        await self.watchdog.run(
            reply,
            partial(reader.carry, exchange),
            work=Work(prompt_tokens),
            last_token_at=partial(reader.last_token_at, exchange),
        )

    def _changes_after(self, reply: Reply) -> Json | None:
        """Where the reply shows that this and all later requests must be worded otherwise."""
        if reworded := self.engine.reworded(reply):
            self.engine, changes = reworded
            return changes
        if is_litellm_hit(reply) and not NO_CACHE.items() <= reply.request.items():
            self.no_cache = NO_CACHE
            return NO_CACHE
        return None

    async def ask(self, request: Request) -> Reply:
        async with self.pacer.slot():
            await self.send(reply := self.prepare(request))
        return reply

    async def count_tokens(self, request: Request) -> int | None:
        """Engines' tokenize routes lay a prompt out as chat does, and other APIs may not."""
        if self.api == "chat":
            with self.watchdog.while_alive():
                return await self.engine.count_tokens(self.client, request.fields)
        return None

    async def identify(self) -> None:
        """Send the first request, and learn from it who the serve is. It must be answered."""
        reply = await self.ask(self.short_request())
        if reply.failure:
            raise UnreachableError(reply.failure)
        await self.learn(reply)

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
        identity.template_tokens = None if stand_in(first) else first.prompt_tokens

    async def activity(self) -> Activity:
        return await self.engine.activity(self.client, self.card)

    async def memory(self) -> Memory:
        return await self.engine.memory(self.client, self.card)

    async def _probe(self) -> Reply:
        reply = self.prepare(self.short_request(fresh_prompt(), max_tokens=1))
        await self.client.send(reply)
        reply.failure = reply.failure or stand_in(reply)
        return reply


def require_known(tier: Tier) -> None:
    """Plugins may add to these names, so the config can't check them."""
    for api in tier.api:
        protocol_named(api)
    engines = [engine.name for engine in ENGINES if engine.name]
    if tier.engine and tier.engine not in engines:
        raise UsageError(f"no engine is named {tier.engine!r}; {suggest(tier.engine, engines)}")


def pacer_for(tier: Tier) -> Pacer:
    return Pacer(tier.max_concurrency, allow_busy=tier.allow_busy)


async def discover(tier: Tier, *, wait: float = 0) -> Target:
    """Read the model list, for up to `wait` seconds while the serve is still loading."""
    require_known(tier)
    client, give_up = Client(tier), anyio.current_time() + wait
    timeout = min(tier.timeout or ROUTE_TIMEOUT_S, ROUTE_TIMEOUT_S)
    while True:
        page = await client.fetch(f"{tier.base_url}/models", timeout=timeout)
        cards = [card for card in as_dicts(page.json.get("data")) if card.get("id")]
        loading = page.status in (None, 502, 503, 504) or (page.json and not cards)
        if not loading or anyio.current_time() >= give_up:
            break
        await anyio.sleep(_POLL_S)
    _require_api(tier, page, cards)
    engine = await _engine(tier, client, cards)
    log.debug("%s lists %d models, and its engine is %s", tier.base_url, len(cards), engine.name)
    no_cache = NO_CACHE if engine.name == "litellm" else {}
    model = tier.model or _only_model(cards)
    return Target(tier, client, engine, model, cards, no_cache=no_cache, pacer=pacer_for(tier))


async def connect(tier: Tier, *, wait: float = 0, pacer: Pacer | None = None) -> Target:
    """Find the serve and see it answer, for a command that can do nothing with one that won't.

    A command that goes on to send many requests passes a `pacer`, which looks for users first.
    """
    with anyio.move_on_after(wait + tier.deadline):
        target = await discover(tier, wait=wait)
        if pacer:
            target.pacer = pacer
            await pacer.look(target.activity)
        await target.identify()
        # The first prompt never changes, so a cache can answer it for a serve that is gone.
        for each in map(target.over, tier.api):
            reply = await each.ask(each.short_request(fresh_prompt(), max_tokens=1))
            if reply.failure:
                code, message = reply.failure
                raise UnreachableError(Problem(code, message + over(each.api)))
        return target
    raise UnreachableError(out_of_time(tier.deadline))


def out_of_time(deadline: float) -> Problem:
    return Problem("out-of-time", f"the deadline of {spoken_duration(deadline)} passed")


def _require_api(tier: Tier, page: Reply, cards: list[Json]) -> None:
    # With a model name in hand, a serve that has no model list can still be tried.
    if cards or (tier.model and page.status in (200, 404) and "<html" not in page.raw.lower()):
        return
    if page.failure and page.failure.code not in ("http-error", "timeout"):
        raise UnreachableError(page.failure)
    if page.failure and page.status not in (404, 405):
        raise UnreachableError(Problem("unreachable", page.failure.message))
    seen = f"HTTP {page.status} {one_line(page.raw, 120)!r}"
    raise UnreachableError(Problem("no-models", f"{tier.base_url}/models lists none: {seen}"))


async def _engine(tier: Tier, client: Client, cards: list[Json]) -> Engine:
    owners = [card.get("owned_by") for card in cards]
    for engine in ENGINES:
        if engine.name == tier.engine or (
            not tier.engine and any(o in engine.owners for o in owners)
        ):
            return engine
    for engine in ENGINES:
        if await engine.recognises(client):
            return engine
    return UNKNOWN


def _only_model(cards: list[Json]) -> str:
    names = [str(card["id"]) for card in cards]
    if len(names) > 1:
        listed = excerpt(", ".join(names), 300)
        raise UsageError(f"the serve has {len(names)} models; choose one with `model`: {listed}")
    return names[0]
