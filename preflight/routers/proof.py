"""Prove that a router sends a tier's route to the tier's own serve."""

import contextlib
import secrets
from dataclasses import dataclass, replace
from typing import Literal

import anyio

from preflight_corpora import tool

from ..config.deployment import Router
from ..config.text import read_text
from ..config.tier import Tier
from ..config.urls import same_serve, shown
from ..errors import UsageError
from ..gate.serve import Serve, parts_of
from ..prompts.plant import Plant
from ..send.sender import Sender
from ..send.substitutes import CACHED, FELL_BACK, fell_back
from ..send.target import Target
from ..wire.client import Client
from ..wire.metrics import Activity
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Reply
from . import ROUTERS, read_routes
from .base import Backend, Routes
from .files import LARGEST_FILE, UnparsedError, load
from .running import ids_of, listed_routes, tries_for

ROUTE_CHECK = "route"
_TRIES_UNDER_NOISE = 3
_COUNTER_LAG_S = 2
_POLL_S = 0.1
# Through a router these mean that the route is broken, whatever they would mean directly.
_REFUSALS = ("model-not-found", "http-error", "unreachable", "serve-loading", "rate-limited")
_ONLY_SIBLINGS = (
    "The router sent every request to other replicas. Check this row's weight, order and tags, "
    "and the router's log for a cooldown. With a LiteLLM key that may read /model/info and call "
    "any model, the row is asked by its id."
)


@dataclass(frozen=True)
class Attribution:
    to: Literal["this serve", "sibling", "elsewhere", "unknown"]
    how: str


def through_router(target: Target, router: Router, route: str) -> Target:
    """Return the same serve, with its requests sent to the router under the name `route`."""
    tier = target.tier.at(router)
    client = Client(tier)
    # An error that the router passes on may quote the serve's key.
    client.redact = client.redact | target.client.redact
    return replace(target, tier=tier, client=client, model=route, cards=[], no_cache={})


class RouteProof:
    """Tells who answered a routed request: by the router's header, or by the serve's counters."""

    def __init__(self, target: Target, router: Router) -> None:
        self.siblings = _siblings(target.tier, router)
        self.tries = _tries(target.tier, router, len(self.siblings))
        self._target = target
        self._header = router.proof_header.lower()
        self._before = Activity()

    async def get_ready(self) -> None:
        self._before = await self._target.activity()

    async def attribute(self, reply: Reply) -> Attribution:
        return self._by_header(reply) or await self._by_counters(reply)

    def _by_header(self, reply: Reply) -> Attribution | None:
        backend = reply.headers.get(self._header)
        how = f"{self._header} is {shown(backend or '')}"
        if fell_back(reply):
            return Attribution("elsewhere", f"the router says that it fell back, and {how}")
        if not backend:
            return None
        if any(same_serve(backend, url) for url in self._target.tier.addresses):
            told = filter(None, (router.model_asked(reply) for router in ROUTERS))
            model = next(told, self._target.model)
            if {model, model.split("/", 1)[-1]}.isdisjoint(self._target.names_of_model):
                return Attribution("elsewhere", f"{how}, but it was asked for the model {model}")
            return Attribution("this serve", how)
        sibling = any(same_serve(backend, url) for url in self.siblings)
        return Attribution("sibling" if sibling else "elsewhere", how)

    async def _by_counters(self, reply: Reply) -> Attribution:
        before = self._before
        if before.prompt_tokens is None and before.output_tokens is None:
            return Attribution("unknown", f"there is no {self._header} header, and no counters")
        give_up = anyio.current_time() + _COUNTER_LAG_S / (1 + len(self.siblings))
        while not _moved_by(reply, before, after := await self._target.activity()):
            if anyio.current_time() < give_up:
                await anyio.sleep(_POLL_S)
            elif (after.prompt_tokens, after.output_tokens) == (
                before.prompt_tokens,
                before.output_tokens,
            ):
                to: Literal["sibling", "elsewhere"] = "sibling" if self.siblings else "elsewhere"
                return Attribution(to, "this serve's counters did not move")
            else:
                return Attribution("unknown", "other traffic is moving this serve's counters")
        if before.requests or after.requests:
            return Attribution("unknown", "other traffic is moving this serve's counters")
        return Attribution("this serve", "its counters moved by exactly this request's tokens")


async def prove_route(serve: Serve) -> None:
    """Send a question and a streamed tool call through the router; this serve must answer both."""
    (asker, scorecard), route = parts_of(serve), serve.tier.route
    session = asker.session
    router = session.config.sections.router
    if router is None or route is None:
        serve.skip("the tier has no route, or the config has no [router]")
    proof = RouteProof(session.target, router)
    routed = Serve(asker.via(through_router(session.target, router, route)), scorecard)
    row_id = await _id_of_own_row(session.target, router, route) if proof.siblings else None
    pinned = routed
    if row_id:
        pinned = Serve(asker.via(through_router(session.target, router, row_id)), scorecard)
    for with_tool in (False, True):
        found = await _reach_this_serve(routed, pinned, proof, with_tool)
        if found is None:
            return
        if found.to == "this serve":
            serve.summarise(f"{route!r} reaches this serve: {found.how}")
        elif found.to == "unknown" and session.target.pacer.users and not router.waive_proof:
            serve.summarise(f"{route!r} answers, and {found.how}")
            scorecard.left_out = "the proof of which serve answered"
        else:
            why = f"no reply to {route!r} was shown to come from this serve: {found.how}"
            waiver = router.waive_proof if found.to == "unknown" else None
            unproven = scorecard.report("route-unproven", why)
            unproven.waived = waiver
            if found.to == "sibling":
                unproven.fix = _ONLY_SIBLINGS


async def _id_of_own_row(target: Target, router: Router, route: str) -> str | None:
    """Return a model name that selects this serve's row, if the router lets us use one."""
    row = Backend(route, target.tier.addresses[0], None)
    for row_id in ids_of(row, await listed_routes(Client(router), route)):
        pinned = through_router(target, router, row_id)
        reply = await Sender(pinned).probe()
        if reply.ok and row.is_at(reply.headers.get(router.proof_header.lower())):
            return row_id
    return None


def _tries(tier: Tier, router: Router, siblings: int) -> int:
    if not siblings:
        return _TRIES_UNDER_NOISE
    routes = live_routes(router, tier)
    share = routes.share(tier.route or "", tier.addresses[0]) if routes else 0
    return tries_for(min(share or 1, 1 / (1 + siblings)))


async def ask_as_routed(serve: Serve) -> None:
    """Put the proof's two questions to the serve itself."""
    for with_tool in (False, True):
        reply, expected, right = await _ask(serve, with_tool, ())
        serve.expect(right, "route-answer-wrong", expected=expected, seen=reply)
    serve.summarise("it answers the route's questions")


async def _reach_this_serve(
    routed: Serve, pinned: Serve, proof: RouteProof, with_tool: bool
) -> Attribution | None:
    """Return the last attribution, or None if a finding has been reported.

    The first try goes by the route's name, as a client's does. The others go by `pinned`.
    """
    for _ in range(proof.tries):
        await proof.get_ready()
        reply, expected, right = await _ask(routed, with_tool, _REFUSALS)
        if reply.failure and reply.failure.code in (CACHED, FELL_BACK):
            return None
        if reply.failure:
            routed.report("route-broken", f"through the router: {reply}", reply)
            return None
        found = await proof.attribute(reply)
        if found.to == "elsewhere":
            routed.report("route-fell-back", f"another serve answered: {found.how}", reply)
            return None
        if not routed.expect(right, "route-answer-wrong", expected=expected, seen=reply):
            return None
        if found.to == "this serve":
            break
        routed = pinned
    return found


async def _ask(
    routed: Serve, with_tool: bool, refusals: tuple[str, ...]
) -> tuple[Reply, str, bool]:
    # Not from the seed: a router's cache may hold the answers of a run with the same one.
    plant = Plant(secrets.token_hex(8))
    if not PROTOCOLS[routed.api].generates:
        return await _ask_for_the_nearest(routed, plant, refusals)
    order = plant.number()
    if routed.api == "completions":
        prompt = f"The order number is {order}.\n" * 2 + "The order number is"
        reply = await routed.chat(prompt, stream=with_tool, max_tokens=12, tolerate=refusals)
        return reply, order, order in reply.text
    if with_tool:
        prompt = f"Find the order with order_id {order}. Use the tool."
        reply = await routed.chat(
            prompt, tools=[tool("find_order")], stream=True, tolerate=refusals
        )
        calls = [(call.name, call.arguments) for call in reply.calls]
        return reply, f"find_order of {order}", calls == [("find_order", {"order_id": order})]
    # Asked more barely, a small model may plead that it has no access to orders.
    ask = "Question: What is the order number? Reply with ONLY the number."
    prompt = f"The order number is {order}.\n\n{ask}"
    reply = await routed.chat(prompt, tolerate=refusals)
    return reply, order, order in reply.text


async def _ask_for_the_nearest(
    routed: Serve, plant: Plant, refusals: tuple[str, ...]
) -> tuple[Reply, str, bool]:
    """One request, since the serve's counters are held against one reply."""
    stranger, topic = plant.topics(2)
    texts = [stranger.passage, topic.passage]
    if routed.api == "rerank":
        reply = await routed.rerank(topic.question, texts, tolerate=refusals)
        scores = [score for _, score in sorted(reply.ranking)]
    else:
        reply = await routed.embed([*texts, topic.paraphrase], tolerate=refusals)
        scores = [-each.distance(reply.vectors[-1]) for each in reply.vectors[:-1]]
    return reply, "the second text to be the nearer", reply.ok and scores[1] > scores[0]


def _moved_by(reply: Reply, before: Activity, after: Activity) -> bool:
    # llama.cpp counts only the prompt tokens that it had to compute.
    prompt = reply.prompt_tokens or 0
    moves = [
        (before.prompt_tokens, after.prompt_tokens, {prompt, prompt - (reply.cached_tokens or 0)}),
        (before.output_tokens, after.output_tokens, {reply.output_tokens or 0}),
    ]
    if reply.vectors or reply.ranking:
        del moves[1]
    told = [(new - old, sizes) for old, new, sizes in moves if old is not None and new is not None]
    return bool(told) and all(move > 0 and move in sizes for move, sizes in told)


def live_routes(router: Router | None, tier: Tier) -> Routes | None:
    """Those of the router's config, where the tier is behind it and the file can be read."""
    if router and router.config and (tier.route or tier.replicas_from):
        with contextlib.suppress(UsageError, UnparsedError, OSError):
            return read_routes(load(router.config, read_text(router.config, LARGEST_FILE)).tables)
    return None


def siblings_in(routes: Routes | None, tier: Tier) -> list[Backend]:
    """The other rows of the tier's route."""
    rows = [each for each in routes.of(tier.route or "") if each.base_url] if routes else []
    others = [row for row in rows if not same_serve(row.base_url or "", tier.addresses[0])]
    # With no row for this serve, the others are not siblings but its replacement.
    return others if len(others) < len(rows) else []


def _siblings(tier: Tier, router: Router) -> list[str]:
    rows = siblings_in(live_routes(router, tier), tier)
    return list(dict.fromkeys([*tier.replicas, *(row.base_url or "" for row in rows)]))
