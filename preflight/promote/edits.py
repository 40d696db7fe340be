"""What one version of a router's config changes, compared with another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ..config.urls import shown
from ..routers.base import Backend, Routes
from ..wire.protocols import PROTOCOLS

NO_ROUTES = Routes([])


@dataclass(frozen=True)
class Edits:
    old: Routes
    new: Routes

    @cached_property
    def rows(self) -> list[Backend]:
        """Return the new and the changed rows. A replica that is being drained is not one."""
        routes = dict.fromkeys(row.route for row in self.new.backends)
        return [row for route in routes for row in self._rows_of(route)]

    @property
    def serves(self) -> list[Backend]:
        """Return the rows that send a route to a self-hosted serve or model that is new to it."""
        return [row for row in self.rows if self._is_new_to(row.route, row)]

    def serves_of(self, route: str) -> list[Backend]:
        """Return one route's new serves. The route may be an alias."""
        return [row for row in self._rows_of(route) if self._is_new_to(route, row)]

    @property
    def retired(self) -> list[Backend]:
        """Return the self-hosted rows that had traffic, and must get none under the new config."""
        return [
            row
            for route in dict.fromkeys(row.route for row in self.old.backends)
            for row in self.old.weighted(route)
            if row.base_url and not row.hosted and not why_unaskable(self.old, route)
            # A row whose address we can't see may be the same one.
            if all(new.base_url and not same_model(row, new) for new in self.new.weighted(route))
        ]

    @property
    def removed(self) -> list[str]:
        return [name for name in self.old.names if self.old.of(name) and not self.new.of(name)]

    @property
    def redirected(self) -> list[str]:
        """Return the names that an edited alias, fallback or pattern sends requests to."""
        old, new = self.old, self.new
        names = [name for name, route in new.aliases.items() if old.aliases.get(name) != route]
        names += [pair[1] for pair in new.fallbacks if pair not in old.fallbacks]
        names += sorted(set(old.names) - set(new.names) - set(self.removed))
        return list(dict.fromkeys(names))

    def _rows_of(self, route: str) -> Iterator[Backend]:
        before, in_use = self.old.of(route), self.old.weighted(route)
        will_be_used = self.new.weighted(route)
        for row in self.new.of(route):
            is_drained = row not in will_be_used and any(same_model(row, old) for old in before)
            if row not in in_use and not is_drained:
                yield row

    def _is_new_to(self, route: str, row: Backend) -> bool:
        is_known = any(same_model(row, old) for old in self.old.weighted(route))
        # Without an address, a row of any other provider goes to that provider's own service.
        is_self_hosted = not row.hosted and bool(row.speaks_openai or row.base_url)
        return is_self_hosted and not is_known and row.api in PROTOCOLS


def same_model(one: Backend, other: Backend) -> bool:
    """Return whether two rows ask the same serve for the same model."""
    if one.base_url or other.base_url:
        return one.is_at(other.base_url) and one.model == other.model
    sources = [(row.url_variable, row.stored_credential, row.model) for row in (one, other)]
    return sources[0] == sources[1]


def describe(row: Backend) -> str:
    where = shown(row.base_url) if row.base_url and not row.hosted else row.model
    return f"{row.route!r} at {where}" if where else repr(row.route)


def why_unaskable(routes: Routes, route: str) -> str | None:
    if "*" in route:
        return "it is a pattern, so there is no name to ask for"
    apis = [row.api for row in routes.of(route) if row.api not in PROTOCOLS]
    return f"no check speaks its API, {apis[0]}" if apis else None
