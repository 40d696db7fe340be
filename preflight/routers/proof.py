"""Prove that a router sends a tier's route to the tier's own serve."""

import contextlib
import secrets
from dataclasses import dataclass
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
from ..wire.client import Client
from ..wire.metrics import Activity
from ..wire.reply import Reply
from ..wire.stand_ins import CACHED, FELL_BACK, fell_back
from ..wire.target import Target
from . import ROUTERS, read_routes
from .files import UnparsedError, load

# With n replicas picked at random, 7n tries all miss one of them about once in a thousand.
_TRIES_A_REPLICA = 7
_TRIES_UNDER_NOISE = 3
_COUNTER_LAG_S = 2
_POLL_S = 0.1


@dataclass(frozen=True)
class Attribution:
    to: Literal["this serve", "sibling", "elsewhere", "unknown"]
    how: str


def through_router(target: Target, router: Router, route: str) -> Target:
    """The same serve, in the same manner of asking, reached by its route."""
    tier = target.tier.at(router)
    client = Client(tier)
    # An error that the router passes on may quote the serve's key.
    client.redact = client.redact | target.client.redact
    return Target(tier, client, target.engine, route, [], target.identity, target.thinks)


class RouteProof:
    """Tells who answered a routed request: by the router's header, or by the serve's counters."""

    def __init__(self, target: Target, router: Router) -> None:
        self.siblings = _siblings(target.tier, router)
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
    for with_tool in (False, True):
        found = await _reach_this_serve(routed, proof, with_tool)
        if found is None:
            return
        if found.to == "this serve":
            serve.summarise(f"{route!r} reaches this serve: {found.how}")
        else:
            why = f"no reply to {route!r} was shown to come from this serve: {found.how}"
            waiver = router.waive_proof if found.to == "unknown" else None
            scorecard.report("route-unproven", why).waived = waiver


async def _reach_this_serve(
    routed: Serve, proof: RouteProof, with_tool: bool
) -> Attribution | None:
    """The last attribution; or None, where a finding has been reported."""
    replicas = 1 + len(proof.siblings)
    for _ in range(_TRIES_A_REPLICA * replicas if proof.siblings else _TRIES_UNDER_NOISE):
        await proof.get_ready()
        reply, expected, right = await _ask(routed, with_tool)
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
    return found


async def _ask(routed: Serve, with_tool: bool) -> tuple[Reply, str, bool]:
    # Not from the seed: a router's cache may hold the answers of a run with the same one.
    order = Plant(secrets.token_hex(8)).number()
    # Through a router these mean that the route is broken, whatever they would mean directly.
    refusals = ("model-not-found", "http-error", "unreachable", "serve-loading", "rate-limited")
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


def _moved_by(reply: Reply, before: Activity, after: Activity) -> bool:
    # llama.cpp counts only the prompt tokens that it had to compute.
    prompt = reply.prompt_tokens or 0
    moves = [
        (before.prompt_tokens, after.prompt_tokens, {prompt, prompt - (reply.cached_tokens or 0)}),
        (before.output_tokens, after.output_tokens, {reply.output_tokens or 0}),
    ]
    told = [(new - old, sizes) for old, new, sizes in moves if old is not None and new is not None]
    return bool(told) and all(move > 0 and move in sizes for move, sizes in told)


def _siblings(tier: Tier, router: Router) -> list[str]:
    """The tier's `replicas`, and the other rows of its route in the router's live config."""
    urls = list(tier.replicas)
    with contextlib.suppress(UsageError, UnparsedError, OSError):
        live = router.config and load(router.config, read_text(router.config))
        if live and (routes := read_routes(live.tables)):
            rows = [each.base_url for each in routes.of(tier.route or "") if each.base_url]
            others = [
                url for url in rows if not any(same_serve(url, own) for own in tier.addresses)
            ]
            # With no row for this serve, the others are not siblings but its replacement.
            urls += others if len(others) < len(rows) else []
    return list(dict.fromkeys(urls))
