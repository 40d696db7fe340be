"""Everything that a candidate can break besides the promoted serve's own row."""

from collections import defaultdict
from collections.abc import Collection
from fnmatch import fnmatchcase

from ..config.tier import Tier
from ..evidence.codes import finding
from ..evidence.document import Finding, over
from ..replicas.merge import named
from ..routers.base import Backend, Routes
from ..routers.running import listed_routes
from ..wire.reply import Reply
from .candidate import unapproved_removals
from .edits import Edits, describe, why_unaskable
from .router import RouteApi, RouterControl
from .trial import RowTester


class OtherRoutes:
    """Surveys the router before a change, and reports afterwards what the change broke."""

    def __init__(
        self,
        router: RouterControl,
        tier: Tier,
        route_apis: list[RouteApi],
        edits: Edits,
        removable: Collection[str],
    ) -> None:
        self._router, self._tier, self._edits = router, tier, edits
        self._removable = [name for name in removable if not edits.new.of(name)]
        self._route_apis = [pair for pair in route_apis if pair.route not in self._removable]
        self._unasked: dict[str, str] = {}
        self._offered: list[str] | None = None
        self.survey: dict[RouteApi, Reply] = {}
        self.running_before: Routes | None = None

    @property
    def untriable(self) -> list[Finding]:
        """Report, ahead of the change, the edited rows that no request of ours can reach."""
        return [
            finding("row-not-tried", f"{describe(row)}: {why}")
            for row in self._edits.rows
            if (why := why_unaskable(self._edits.new, row.route))
            and not any(fnmatchcase(pair.route, row.route) for pair in self._route_apis)
        ]

    async def record(self, *, ask_all: bool) -> None:
        """Ask the tiers' routes and the edited ones. A request can load a model or cost money."""
        old, new = self._edits.old, self._edits.new
        route_apis = list(self._route_apis)
        tiered = {pair.route for pair in route_apis}
        for route in old.names:
            before, after = old.of(route), new.of(route)
            if route in tiered or not before or not after:
                continue
            if before == after and old.shared_digest == new.shared_digest and not ask_all:
                self._unasked[route] = "no tier names it, and the candidate does not change it"
            elif why := why_unaskable(old, route):
                self._unasked[route] = why
            else:
                route_apis.append(RouteApi(route, before[0].mode and before[0].api))
        self.survey = await self._router.survey(route_apis)
        self._offered = await self._router.model_names()
        self.running_before = await listed_routes(self._router.client, self._tier.route)

    async def broken(self) -> list[Finding]:
        findings = [
            finding("other-route-broken", f"{pair.route!r}: {why}{over(pair.api)}").model_copy(
                update={"api": pair.api}
            )
            for pair, why in (await self._router.broken_since(self._others)).items()
        ]
        # The router's own list also shows routes that are in no file that we can read.
        offered = await self._router.model_names()
        if self._offered and offered is not None:
            gone = [
                name
                for name in set(self._offered) - set(offered)
                if not self._edits.new.of(name)
                and not any(fnmatchcase(name, pattern) for pattern in self._removable)
            ]
            findings += unapproved_removals(gone, self._removable)
        return findings

    @property
    def working(self) -> list[str]:
        return [str(pair) for pair, reply in self._others.items() if reply.ok]

    @property
    def unchecked(self) -> dict[str, str]:
        """Return, by route, why the survey says nothing of it."""
        tried = {*(row.route for row in self._edited_rows), *self._redirected}
        silent = {
            str(pair): f"before the change too, it gave {reply}"
            for pair, reply in self._others.items()
            if not reply.ok and pair.route not in tried
        }
        return silent | self._unasked

    @property
    def edited(self) -> list[str]:
        return [*map(describe, self._edited_rows), *map(repr, self._redirected)]

    async def still_in_use(self, running: Routes | None) -> list[Finding]:
        return await self._trial(running).of_retired(self._edits)

    async def try_edits(self, running: Routes | None) -> list[Finding]:
        trial, findings = self._trial(running), []
        for row in self._edited_rows:
            findings += await trial.of_row(row)
        for name in self._redirected:
            findings += await trial.of_name(name)
        return findings

    def _trial(self, running: Routes | None) -> RowTester:
        return RowTester(self._router, self._edits.new, running, [*self._route_apis, *self.survey])

    @property
    def _others(self) -> dict[RouteApi, Reply]:
        return {
            pair: reply for pair, reply in self.survey.items() if pair.route != self._tier.route
        }

    @property
    def _edited_rows(self) -> list[Backend]:
        new = self._edits.new
        rows = new.of(self._tier.route or "")
        own = rows if len(rows) == 1 else [r for r in rows if r.is_at(self._tier.addresses[0])]
        # The proof of the route has tried this serve's row, unless it has several.
        return [
            row for row in self._edits.rows if [row] != own and not why_unaskable(new, row.route)
        ]

    @property
    def _redirected(self) -> list[str]:
        return [name for name in self._edits.redirected if not why_unaskable(self._edits.new, name)]


def not_checked(reasons: dict[str, str]) -> list[Finding]:
    """Make one warning for each reason, with the routes that it holds for."""
    by_reason = defaultdict[str, list[str]](list)
    for route, why in reasons.items():
        by_reason[why].append(route)
    return [
        finding("route-not-checked", f"{named(routes)}: {why}") for why, routes in by_reason.items()
    ]
