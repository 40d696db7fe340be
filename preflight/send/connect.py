"""Find a serve, and learn which engine and model it runs."""

import logging

import anyio

from ..config.tier import Tier
from ..errors import UsageError, suggest
from ..evidence.document import over
from ..wire.client import ROUTE_TIMEOUT_S, Client
from ..wire.engines import ENGINES, UNKNOWN, Engine
from ..wire.protocols import protocol_named
from ..wire.reply import Problem, Reply
from ..wire.unreachable import UnreachableError, out_of_time
from ..wire.untrusted import Json, as_dicts, excerpt, one_line
from .pacing import Pacer
from .sender import Sender
from .substitutes import NO_CACHE
from .target import Target

_POLL_S = 0.5

log = logging.getLogger(__name__)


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
    engine = None
    if page.status in (404, 405) and (found := await _models_at_root(tier, client, timeout)):
        (engine, cards), client.base_url = found, client.root_url
    _require_api(tier, page, cards)
    engine = engine or await _engine(tier, client, cards)
    client.in_dialect = engine.in_dialect
    log.debug("%s lists %d models, and its engine is %s", tier.base_url, len(cards), engine.name)
    no_cache = NO_CACHE if engine.name == "litellm" else {}
    model = tier.model or _only_model(cards)
    return Target(tier, client, engine, model, cards, no_cache=no_cache, pacer=pacer_for(tier))


async def identify(target: Target) -> None:
    """Send the first request, and learn the serve's identity from the reply."""
    reply = await Sender(target).ask(target.short_request())
    if reply.failure:
        raise UnreachableError(reply.failure)
    await target.learn(reply)


async def connect(tier: Tier, *, wait: float = 0, pacer: Pacer | None = None) -> Target:
    """Find the serve, and raise UnreachableError unless it answers over each of the tier's APIs.

    A command that goes on to send many requests passes a `pacer`, which looks for users first.
    """
    with anyio.move_on_after(wait + tier.deadline):
        target = await discover(tier, wait=wait)
        if pacer:
            target.pacer = pacer
            await pacer.look(target.activity)
        await identify(target)
        # The first prompt never changes, so a cache can answer it for a serve that is gone.
        for api in tier.api:
            if failure := (await Sender(target.over(api)).probe()).failure:
                raise UnreachableError(Problem(failure.code, failure.message + over(api)))
        return target
    raise UnreachableError(out_of_time(tier.deadline))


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


async def _models_at_root(
    tier: Tier, client: Client, timeout: float
) -> tuple[Engine, list[Json]] | None:
    """Look for an engine whose routes have no /v1, and return it with its models."""
    for engine in ENGINES:
        if engine.models_at_root and tier.engine in (None, engine.name):
            page = await client.fetch(engine.models_at_root, timeout=timeout)
            if cards := [card for card in engine.cards_in(page.json) if card.get("id")]:
                return engine, cards
            # A gateway that has no model list may refuse any route that it does not know.
            if page.failure and page.status == 401 and (tier.engine or not tier.model):
                raise UnreachableError(page.failure)
    return None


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
