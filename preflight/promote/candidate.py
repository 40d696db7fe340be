"""Does a candidate config send the tier's route to this serve, by a name that it serves?"""

from collections.abc import Iterator
from urllib.parse import urlsplit

from ..config.urls import same_serve, shown
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..routers import read_routes
from ..routers.base import Backend, Routes
from ..wire.target import Target
from .version import Version


def judge_candidate(new: Version, old: Version, target: Target) -> Iterator[Finding]:
    if new.flaw:
        yield finding("candidate-invalid", new.flaw)
        return
    routes, old_routes = read_routes(new.tables), read_routes(old.tables)
    if all(
        line.lstrip().startswith("#") or not line.strip(" \t\0-.") for line in new.text.split("\n")
    ):
        yield finding(
            "candidate-invalid", f"{new.name} is empty", fix="Check the step that writes it."
        )
        return
    # Tables that have lost their routes are no other format.
    if routes is None and old_routes and isinstance(new.tables, dict | list | None):
        routes = Routes([])
    if routes is None:
        yield finding("candidate-unread", f"{new.name} is in no format that we read")
        return
    yield from _judge_route(routes, target)
    names = (
        {each.route for each in old_routes.backends} if old_routes and routes.complete else set()
    )
    kept = {each.route for each in routes.backends}
    if gone := sorted(name for name in names - kept if not routes.of(name)):
        yield finding("routes-removed", f"the candidate no longer has: {', '.join(gone)}")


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
        known = ", ".join(sorted({each.route for each in routes.backends})) or "none"
        yield finding("candidate-lacks-route", f"no route is named {tier.route!r}; it has: {known}")
    elif not ours:
        others = ", ".join(
            shown(r.base_url) if r.base_url else f"{r.model} at no address" for r in rows
        )
        seen = f"{tier.route!r} goes to {others}, and this serve is {tier.addresses[0]}"
        yield finding("candidate-wrong-serve", seen)
    for row in ours:
        if not _reaches_the_api(row, target):
            seen = f"{tier.route!r} would post to {shown(row.base_url or '')} + /chat/completions"
            fix = f"LiteLLM takes api_base as it stands: write {tier.addresses[0]}."
            yield finding("candidate-wrong-serve", seen, fix=fix)
        elif row.model is None:
            yield finding("candidate-unread", f"the file does not settle {tier.route!r}'s model")
        elif row.model not in target.names_of_model:
            seen = f"{tier.route!r} asks for {row.model!r}"
            yield finding("candidate-stale-model", f"{seen}, and the tier serves {target.model!r}")


def _reaches_the_api(row: Backend, target: Target) -> bool:
    """`same_serve` forgives a missing scheme or /v1, as people do. LiteLLM does not."""
    if not row.takes_url_as_is:
        return True
    url, wanted = (
        shown(row.base_url or "").rstrip("/"),
        urlsplit(shown(target.tier.addresses[0])).path,
    )
    paths = [wanted, wanted.removesuffix("/v1")] if target.engine.name == "llama.cpp" else [wanted]
    scheme, _, rest = url.partition("://")
    return scheme.lower() in ("http", "https") and "".join(rest.partition("/")[1:]) in paths
