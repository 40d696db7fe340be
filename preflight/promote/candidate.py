"""Check what can be checked of a candidate config before it is installed."""

from collections.abc import Collection, Iterator
from urllib.parse import urlsplit

from ..config.urls import same_serve, shown
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..routers.base import Backend, Routes
from ..routers.litellm_providers import names_provider
from ..send.target import Target
from .edits import NO_ROUTES, Edits
from .version import Version


def judge_candidate(
    new: Version, old: Version, target: Target, removable: Collection[str]
) -> Iterator[Finding]:
    if new.flaw:
        yield finding("candidate-invalid", new.flaw)
        return
    routes = new.routes
    if all(
        line.lstrip().startswith("#") or not line.strip(" \t\0-.") for line in new.text.split("\n")
    ):
        yield finding(
            "candidate-invalid", f"{new.name} is empty", fix="Check the step that writes it."
        )
        return
    # Tables that have lost their routes are no other format.
    if routes is None and old.routes and isinstance(new.tables, dict | list | None):
        routes = NO_ROUTES
    if routes is None:
        yield finding("candidate-unread", f"{new.name} is in no format that we read")
        return
    edits, own = Edits(old.routes or NO_ROUTES, routes), routes.of(target.tier.route or "")
    for row in dict.fromkeys([*own, *edits.rows]):
        if not row.has_provider:
            yield finding("candidate-no-provider", f"a row of {row.route!r} names no provider")
    if all(row.has_provider for row in own):
        yield from _judge_route(routes, target)
    yield from _dangling(edits)
    yield from unapproved_removals(edits.removed, removable)
    if approved := ", ".join(sorted(set(edits.removed) & set(removable))):
        seen = f"as --remove-route allows, the candidate no longer has: {approved}"
        fix = "Nothing, if no client still asks for them."
        yield finding("routes-removed", seen, effect="warns", fix=fix)


def unapproved_removals(removed: list[str], removable: Collection[str]) -> list[Finding]:
    gone = ", ".join(sorted(name for name in removed if name not in removable))
    seen = f"the candidate no longer has: {gone}"
    return [finding("routes-removed", seen)] if gone else []


def _dangling(edits: Edits) -> Iterator[Finding]:
    """Report aliases and fallbacks that lead nowhere, unless they did so before."""
    before = set(_loose_ends(edits.old))
    for seen in _loose_ends(edits.new):
        if seen not in before:
            yield finding("candidate-dangling", seen)


def _loose_ends(routes: Routes) -> Iterator[str]:
    def exists(name: str) -> bool:
        # LiteLLM also takes a row's id, or a provider's model, in place of a route.
        is_direct = "/" in name and names_provider(name)
        return bool(routes.of(name)) or is_direct or name in {row.id for row in routes.backends}

    if not routes.complete:
        return
    for alias, route in routes.aliases.items():
        if not routes.of(alias):
            yield f"the alias {alias!r} leads to {route!r}, which is no route"
    for route, fallback in routes.fallbacks:
        if "*" not in route and not exists(route):
            yield f"fallbacks are listed for {route!r}, which is no route"
        elif not exists(fallback):
            yield f"{route!r} falls back to {fallback!r}, which is no route"


def _judge_route(routes: Routes, target: Target) -> Iterator[Finding]:
    tier = target.tier
    rows = routes.of(tier.route or "")
    ours = [r for r in rows if any(same_serve(r.base_url or "", url) for url in tier.addresses)]
    # A row with no address here, and another model, is a hosted provider's or a stale one.
    unsettled = [
        r for r in rows if r.base_url is None and r.model in (None, *target.names_of_model)
    ]
    if not ours and (unsettled or not routes.complete):
        why = "has its address in a variable or a credential that is not set here"
        why = why if unsettled else "may be in the router's database"
        yield finding("candidate-unread", f"the route {tier.route!r} {why}")
    elif not rows:
        known = ", ".join(sorted({row.route for row in routes.backends})) or "none"
        yield finding("candidate-lacks-route", f"no route is named {tier.route!r}; it has: {known}")
    elif not ours:
        others = ", ".join(
            shown(r.base_url) if r.base_url else f"{r.model} at no address" for r in rows
        )
        seen = f"{tier.route!r} goes to {others}, and this serve is {tier.addresses[0]}"
        yield finding("candidate-wrong-serve", seen)
    elif not routes.share(tier.route or "", tier.addresses[0]):
        seen = f"by its weight or order, this serve would get none of {tier.route!r}'s requests"
        fix = "Give its row a weight above 0, and the lowest order of the route."
        yield finding("candidate-wrong-serve", seen, fix=fix)
    for row in ours:
        if not _reaches_the_api(row, target):
            path = target.protocol.path
            seen = f"{tier.route!r} would post to {shown(row.base_url or '')} + {path}"
            fix = f"LiteLLM takes api_base as it stands: write {_api_base(target)}."
            yield finding("candidate-wrong-serve", seen, fix=fix)
        elif row.model is None:
            yield finding("candidate-unread", f"the file does not settle {tier.route!r}'s model")
        elif row.model not in target.names_of_model:
            seen = f"{tier.route!r} asks for {row.model!r}"
            yield finding("candidate-stale-model", f"{seen}, and the tier serves {target.model!r}")


def _api_base(target: Target) -> str:
    """Return the serve's address for a router, with no /v1 if the engine's routes have none."""
    address, client = target.tier.addresses[0], target.client
    return address.removesuffix("/v1") if client.base_url != target.tier.base_url else address


def _reaches_the_api(row: Backend, target: Target) -> bool:
    """`same_serve` forgives a missing scheme or /v1, as people do. LiteLLM does not."""
    if not row.takes_url_as_is:
        return True
    url, wanted = (row.base_url or "").rstrip("/"), urlsplit(shown(_api_base(target))).path
    only_reranks = target.tier.api == ("rerank",)
    if only_reranks and url.endswith("/rerank"):
        url = url.removesuffix("/rerank").removesuffix("/v1")
    # llama.cpp serves every route without /v1 too, and vLLM serves /rerank that way.
    v1_is_optional = target.engine.name == "llama.cpp" or (
        only_reranks and target.engine.name != "sglang"
    )
    paths = [wanted, wanted.removesuffix("/v1")] if v1_is_optional else [wanted]
    if target.engine.name == "tei" and not only_reranks:
        paths.append(f"{wanted}/v1")
    scheme, _, rest = shown(url).partition("://")
    return scheme.lower() in ("http", "https") and "".join(rest.partition("/")[1:]) in paths
