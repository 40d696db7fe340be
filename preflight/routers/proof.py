"""Prove that a router sends a tier's route to the tier's own serve."""

import contextlib
from dataclasses import dataclass, replace
from typing import Literal

import anyio

from ..config.deployment import Router
from ..config.tier import Tier
from ..config.urls import same_serve, shown
from ..errors import UsageError
from ..evidence.codes import catalogue
from ..gate.serve import Serve, parts_of
from ..send.sender import Sender
from ..send.substitutes import CACHED, FELL_BACK, fell_back
from ..send.target import Target
from ..wire.client import Client
from ..wire.metrics import Activity
from ..wire.reply import Reply
from . import ROUTERS, routes_in_file
from .base import Backend, Routes
from .files import UnparsedError
from .questions import Answer, Question, basic_questions, further_questions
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
    """Finds which serve answered, by the router's header, or by the serve's counters."""

    def __init__(self, target: Target, router: Router) -> None:
        tier = target.tier
        routes = live_routes(router, tier)
        rows = [row.base_url or "" for row in siblings_in(routes, tier)]
        self.siblings = list(dict.fromkeys([*tier.replicas, *rows]))
        even = 1 / (1 + len(self.siblings))
        shares = {
            url: routes.share(tier.route or "", url) if routes else even for url in self.siblings
        }
        self.siblings_in_use = [url for url, share in shares.items() if share]
        self.sibling_tries = tries_for(min(filter(None, shares.values()), default=1))
        own = routes.share(tier.route or "", tier.addresses[0]) if routes else 0
        self.tries = tries_for(min(own or 1, even)) if self.siblings else _TRIES_UNDER_NOISE
        # Set once a reply has had the router's header.
        self.names_backends = False
        self._target = target
        self._router = router
        self._header = router.proof_header.lower()
        self._before = Activity()

    async def get_ready(self) -> None:
        self._before = await self._target.activity()

    async def attribute(self, reply: Reply) -> Attribution:
        return self._by_header(reply) or await self._by_counters(reply)

    def backend_of(self, reply: Reply) -> str | None:
        return self._router.backend_in(reply.headers)

    def _by_header(self, reply: Reply) -> Attribution | None:
        backend = self.backend_of(reply)
        self.names_backends |= bool(backend)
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
        if _counters(before) == (None, None):
            return Attribution("unknown", f"there is no {self._header} header, and no counters")
        give_up = anyio.current_time() + _COUNTER_LAG_S / (1 + len(self.siblings))
        while not _moved_by(reply, before, after := await self._target.activity()):
            if anyio.current_time() < give_up:
                await anyio.sleep(_POLL_S)
            elif _counters(after) == _counters(before):
                to: Literal["sibling", "elsewhere"] = "sibling" if self.siblings else "elsewhere"
                return Attribution(to, "this serve's counters did not move")
            else:
                return Attribution("unknown", "other traffic is moving this serve's counters")
        if before.requests or after.requests:
            return Attribution("unknown", "other traffic is moving this serve's counters")
        return Attribution("this serve", "its counters moved by exactly this request's tokens")


async def prove_route(serve: Serve) -> None:
    """Show that the tier's route reaches this serve, and that each of its rows carries requests."""
    (asker, scorecard), route = parts_of(serve), serve.tier.route
    target, router = asker.target, asker.session.config.sections.router
    if router is None or route is None:
        serve.skip("the tier has no route, or the config has no [router]")

    def through(name: str) -> Serve:
        return Serve(asker.via(through_router(target, router, name)), scorecard)

    proof, routed = RouteProof(target, router), through(route)
    row_ids = await _row_ids(target, router, proof.siblings) if proof.siblings else {}
    pinned = through(row_ids.pop(target.tier.addresses[0], route))
    for question in basic_questions(serve):
        found = await _reach_this_serve(routed, pinned, proof, question)
        if found is None:
            return
        if found.to == "this serve":
            serve.summarise(f"{route!r} reaches this serve: {found.how}")
        elif found.to == "unknown" and target.pacer.users and not router.waive_proof:
            serve.summarise(f"{route!r} answers, and {found.how}")
            scorecard.left_out = "the proof of which serve answered"
        else:
            why = f"no reply to {route!r} was shown to come from this serve: {found.how}"
            waiver = router.waive_proof if found.to == "unknown" else None
            unproven = scorecard.report("route-unproven", why)
            unproven.waived = waiver
            if found.to == "sibling":
                unproven.fix = _ONLY_SIBLINGS
    if not await _carries(serve, pinned, further_questions(serve), "through the router"):
        return
    questions = [*basic_questions(serve), *further_questions(serve)]
    for url, row_id in row_ids.items():
        await _carries(serve, through(row_id), questions, f"through the row for {shown(url)}")
    if not row_ids:
        await _reach_siblings(serve, routed, proof, questions)


async def _row_ids(target: Target, router: Router, siblings: list[str]) -> dict[str, str]:
    """Return, by serve, a model name that selects its row, if the router lets us use one."""
    route, own = target.tier.route or "", target.tier.addresses[0]
    running = await listed_routes(Client(router), route)
    for own_id in ids_of(Backend(route, own, None), running):
        reply = await Sender(through_router(target, router, own_id)).probe()
        if running and reply.ok and same_serve(router.backend_in(reply.headers) or "", own):
            rows = [row for row in running.weighted(route) if not row.hosted]
            others = {url: row.id for url in siblings for row in rows if row.id and row.is_at(url)}
            return others | {own: own_id}
    return {}


async def _carries(direct: Serve, routed: Serve, questions: list[Question], where: str) -> bool:
    """Return whether the route loses nothing. The serve is the control, so rules are tolerated."""
    for question in questions:
        answer = await question(routed, catalogue())
        if not answer.is_right and await _blames_the_route(direct, routed, question):
            _report_lost(routed, answer, where)
            return False
    return True


async def _blames_the_route(direct: Serve, routed: Serve, question: Question) -> bool:
    """Return whether the serve itself keeps answering rightly, and the route keeps failing to."""
    for serve in (direct, routed, direct):
        if (await question(serve, catalogue())).is_right != (serve is direct):
            return False
    return True


async def _reach_siblings(
    direct: Serve, routed: Serve, proof: RouteProof, questions: list[Question]
) -> None:
    """Ask until the router has picked each other row, where it names the one that answers."""
    for question in questions:
        unseen, wrong = set(proof.siblings_in_use), dict[str | None, Answer]()
        for _ in range(proof.sibling_tries if proof.names_backends and unseen else 0):
            answer = await question(routed, catalogue())
            backend = proof.backend_of(answer.reply)
            if answer.is_right:
                unseen = {url for url in unseen if not same_serve(url, backend or "")}
                if not unseen:
                    break
            elif wrong.setdefault(backend, answer) is not answer:
                # A second wrong answer from one row is no slip, unless the serve itself fails too.
                if (await question(direct, catalogue())).is_right:
                    row = f"the row for {shown(backend)}" if backend else "the router"
                    _report_lost(routed, answer, f"through {row}")
                    return
                break


def _report_lost(routed: Serve, answer: Answer, where: str) -> None:
    reply = answer.reply
    if reply.failure and reply.failure.code in (CACHED, FELL_BACK):
        routed.report(reply.failure.code, f"{where}: {reply}", reply)
    elif reply.failure:
        routed.report("route-broken", f"{where}: {reply}", reply)
    else:
        seen = f"{where}: expected {answer.expected}, got {reply}"
        routed.report("route-answer-wrong", seen, reply)


async def ask_as_routed(serve: Serve) -> None:
    """Put the proof's two basic questions to the serve itself."""
    for question in basic_questions(serve):
        reply, expected, right = await question(serve, ())
        serve.expect(right, "route-answer-wrong", expected=expected, seen=reply)
    serve.summarise("it answers the route's questions")


async def _reach_this_serve(
    routed: Serve, pinned: Serve, proof: RouteProof, question: Question
) -> Attribution | None:
    """Return the last attribution, or None if a finding has been reported.

    The first try goes by the route's name, as a client's does. The others go by `pinned`.
    """
    for _ in range(proof.tries):
        await proof.get_ready()
        reply, expected, right = await question(routed, _REFUSALS)
        if reply.failure and reply.failure.code in (CACHED, FELL_BACK):
            return None
        if reply.failure:
            routed.report("route-broken", f"through the router: {reply}", reply)
            return None
        found = await proof.attribute(reply)
        if found.to == "elsewhere":
            routed.report("route-fell-back", f"another serve answered: {found.how}", reply)
            return None
        if (backend := proof.backend_of(reply)) and found.to == "sibling":
            expected += f" through the row for {shown(backend)}"
        if not routed.expect(right, "route-answer-wrong", expected=expected, seen=reply):
            return None
        if found.to == "this serve":
            break
        routed = pinned
    return found


def _counters(activity: Activity) -> tuple[float | None, float | None]:
    return activity.prompt_tokens, activity.output_tokens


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
    """Return the routes of the router's config, if the tier is behind it and it can be read."""
    if router and router.config and (tier.route or tier.replicas_from):
        with contextlib.suppress(UsageError, UnparsedError, OSError):
            return routes_in_file(router.config)
    return None


def siblings_in(routes: Routes | None, tier: Tier) -> list[Backend]:
    """Return the other rows of the tier's route."""
    rows = [row for row in routes.of(tier.route or "") if row.base_url] if routes else []
    others = [row for row in rows if not same_serve(row.base_url or "", tier.addresses[0])]
    # With no row for this serve, the others are not siblings but its replacement.
    return others if len(others) < len(rows) else []
