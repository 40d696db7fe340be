"""Ask the router for each row that a new config has edited or retired."""

from ..evidence.codes import finding
from ..evidence.document import Finding, over
from ..routers.base import Backend, Routes
from ..routers.running import ids_of, tries_for
from ..send.substitutes import fell_back
from ..wire.reply import Reply
from .edits import Edits, describe, same_model
from .router import RouteApi, RouterControl

# LiteLLM says this to a key that is limited to some routes, and so can't select a row by its id.
_ID_REFUSED = "model_access_denied"


class RowTester:
    """Tests a config's rows through the running router."""

    def __init__(
        self, router: RouterControl, routes: Routes, running: Routes | None, apis: list[RouteApi]
    ) -> None:
        """`routes` is the installed config, and `apis` says which API each route uses."""
        self._router, self._routes, self._running = router, routes, running
        self._apis = {pair.route: pair.api for pair in reversed(apis) if pair.api}

    async def of_name(self, name: str) -> list[Finding]:
        """Try an alias or a fallback."""
        rows = self._routes.of(name)
        reply = await self._router.probe(RouteApi(name, self._api_of(rows[0]) if rows else None))
        return _broken(repr(name), reply)

    async def of_row(self, row: Backend) -> list[Finding]:
        """Try a row by its id where the router gives one, or else until the router picks it."""
        ids = ids_of(row, self._running)
        replies = [await self._router.probe(RouteApi(row_id, self._api_of(row))) for row_id in ids]
        if not replies or any(_ID_REFUSED in reply.raw for reply in replies):
            return await self._by_chance(row)
        return [found for reply in replies for found in _broken(describe(row), reply)]

    async def of_retired(self, edits: Edits) -> list[Finding]:
        """Report the retired rows that still get traffic, as after a reload that did nothing."""
        return [
            finding("config-not-loaded", f"the router still sends traffic to {describe(row)}")
            for row in edits.retired
            if await self._gets_traffic(row, edits.old.share(row.route, row.base_url or ""))
        ]

    async def _gets_traffic(self, row: Backend, share: float) -> bool:
        listed = self._running.weighted(row.route) if self._running else None
        if listed is not None and all(other.base_url for other in listed):
            return any(same_model(row, other) for other in listed)
        # The router's header can't tell two rows with one address apart.
        if not share or any(row.is_at(new.base_url) for new in self._routes.weighted(row.route)):
            return False
        for _ in range(1 if share == 1 else tries_for(share)):
            reply = await self._router.probe(RouteApi(row.route, self._api_of(row)))
            backend = self._router.settings.backend_in(reply.headers)
            if not backend or row.is_at(backend):
                return bool(backend) and not fell_back(reply)
        return False

    async def _by_chance(self, row: Backend) -> list[Finding]:
        rows, api = self._routes.of(row.route), self._api_of(row)
        has_address = bool(row.base_url and row.speaks_openai and not row.hosted)
        share = self._routes.share(row.route, row.base_url or "") if has_address else 1 / len(rows)
        # The router's header can't tell rows with one address apart, so they get every try.
        alike = sum(other.is_at(row.base_url) for other in rows) if has_address else 1
        tries = tries_for(share / alike) if share and len(rows) > 1 else 1
        reached = False
        for _ in range(tries):
            reply = await self._router.probe(RouteApi(row.route, api))
            if broken := _broken(describe(row) if len(rows) == 1 else repr(row.route), reply):
                return broken
            api, backend = reply.api, self._router.settings.backend_in(reply.headers)
            if row.is_at(backend) and alike == 1:
                return []
            reached |= row.is_at(backend) or bool(share and not (backend and has_address))
        if reached:
            return []
        if len(rows) == 1:
            return [finding("row-broken", f"{describe(row)}: another serve answered in its place")]
        seen = f"{describe(row)}: other rows answered all of {tries} requests"
        return [finding("row-not-tried", seen)]

    def _api_of(self, row: Backend) -> str | None:
        return self._apis.get(row.route) or (row.api if row.mode else None)


def _broken(subject: str, reply: Reply) -> list[Finding]:
    if reply.ok and not fell_back(reply):
        return []
    why = "a fallback answered in its place" if reply.ok else str(reply)
    found = finding("row-broken", f"{subject}: {why}{over(reply.api)}")
    return [found.model_copy(update={"api": reply.api})]
