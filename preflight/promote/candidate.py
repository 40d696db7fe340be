"""Does a candidate config send the tier's route to this serve, by a name that it serves?"""

from collections.abc import Iterator
from pathlib import Path

from ..config.routes import Routes, UnparsedError, read_routes, same_serve, shown
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..wire.target import Target


def judge_candidate(path: Path, text: str, live: str, target: Target) -> Iterator[Finding]:
    try:
        routes = read_routes(path, text)
    except UnparsedError as error:
        yield finding("candidate-invalid", str(error))
        return
    if routes is None:
        yield finding("candidate-unread", f"{path} is in no format that we read")
        return
    yield from _judge_route(routes, target)
    try:
        old = read_routes(path, live)
    except UnparsedError:
        return
    names = {each.route for each in old.backends} if old and routes.complete else set()
    if gone := sorted(name for name in names if not routes.of(name)):
        yield finding("routes-removed", f"the candidate no longer has: {', '.join(gone)}")


def _judge_route(routes: Routes, target: Target) -> Iterator[Finding]:
    tier = target.tier
    rows = routes.of(tier.route or "")
    ours = [r for r in rows if any(same_serve(r.base_url or "", url) for url in tier.addresses)]
    if not ours and (not routes.complete or any(row.base_url is None for row in rows)):
        why = "is set in another file, or by a variable that is not set here"
        yield finding("candidate-unread", f"the route {tier.route!r} {why}")
    elif not rows:
        known = ", ".join(sorted({each.route for each in routes.backends})) or "none"
        yield finding("candidate-lacks-route", f"no route is named {tier.route!r}; it has: {known}")
    elif not ours:
        others = ", ".join(shown(row.base_url or "nowhere") for row in rows)
        seen = f"{tier.route!r} goes to {others}, and this serve is {tier.addresses[0]}"
        yield finding("candidate-wrong-serve", seen)
    for row in ours:
        if row.model is None:
            yield finding("candidate-unread", f"the file does not settle {tier.route!r}'s model")
        elif row.served_name not in target.names_of_model:
            seen = f"{tier.route!r} asks for {row.served_name!r}"
            yield finding("candidate-stale-model", f"{seen}, and the tier serves {target.model!r}")
