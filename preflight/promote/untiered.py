"""The routes of a router's config that no tier names."""

from dataclasses import dataclass, field

from ..evidence.codes import finding
from ..evidence.document import Finding
from ..replicas.merge import named
from ..routers.base import Routes
from ..wire.protocols import PROTOCOLS
from .router import Way


@dataclass
class Untiered:
    to_ask: list[Way] = field(default_factory=list)
    # By route, why it is not asked.
    unasked: dict[str, str] = field(default_factory=dict)


def untiered_routes(old: Routes | None, new: Routes | None, ways: list[Way]) -> Untiered:
    """Only those that the candidate edits are asked: a request can load a model, or cost money."""
    found, tiered = Untiered(), {way.route for way in ways}
    if old is None or new is None:
        return found
    for route in dict.fromkeys([*(row.route for row in old.backends), *old.aliases]):
        before, after = old.of(route), new.of(route)
        if route in tiered or not before:
            continue
        if not after:
            found.unasked[route] = "the candidate removes it"
        elif before == after:
            found.unasked[route] = "no tier names it, and its address and model stay as they are"
        elif "*" in route or any(row.hosted for row in [*before, *after]):
            found.unasked[route] = "it is a pattern, or goes to a hosted provider"
        elif before[0].api not in PROTOCOLS:
            found.unasked[route] = f"no check speaks its API, {before[0].api}"
        else:
            found.to_ask.append(Way(route, before[0].mode and before[0].api))
    return found


def not_checked(reasons: dict[str, str]) -> list[Finding]:
    """One warning for each reason, with the routes that it holds for."""
    by_reason: dict[str, list[str]] = {}
    for route, why in reasons.items():
        by_reason.setdefault(why, []).append(route)
    return [
        finding("route-not-checked", f"{named(each)}: {why}") for why, each in by_reason.items()
    ]
