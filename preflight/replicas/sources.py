"""Look a tier's replicas up: at its router, in DNS, or by a command."""

import socket
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio

from ..config.file import Config
from ..config.tier import Tier
from ..errors import UsageError
from ..routers.base import Backend, Routes
from ..routers.proof import live_routes
from ..routers.running import WithheldError, running_routes
from ..wire.client import ROUTE_TIMEOUT_S, Client
from ..wire.commands import LONGEST_OUTPUT, CommandError, run_command

MOST_REPLICAS = 1000
_COMMAND_S = 60


class FoundReplica(NamedTuple):
    url: str
    # If true, the address is the router's, and may not work from here.
    as_routed: bool = False
    # This is the name under which the router asks it, if that is known.
    model: str | None = None


class NotFoundError(Exception):
    """The source gave no list, or one that may be incomplete."""


async def look_up(config: Config, tier: Tier, routes: Routes | None) -> list[FoundReplica]:
    """Return at least one replica, or raise NotFoundError."""
    if tier.replicas_from == "router":
        found = await _from_router(config, tier, routes)
    elif tier.replicas_from == "dns":
        found = await _from_dns(tier)
    else:
        found = await _from_command(config, tier)
    if len(set(found)) > MOST_REPLICAS:
        raise NotFoundError(f"there are over {MOST_REPLICAS:,}; split them over several tiers")
    return found


async def _from_router(config: Config, tier: Tier, candidate: Routes | None) -> list[FoundReplica]:
    router, route = config.sections.router, tier.route or tier.model
    if router is None:
        raise UsageError(f'{config.path}: tiers.{tier.name}: "router" needs a [router] to ask')
    routes = candidate or live_routes(router, tier)
    rows = routes.of(route) if routes and route else []
    is_settled = bool(routes and routes.complete) and all(r.base_url or r.hosted for r in rows)
    # A running router may hold more than its file, or less. A candidate is not running yet.
    running = None if candidate and is_settled else await _running(Client(router), route)
    if running is None and not is_settled:
        in_file = "does not settle them all" if routes else "is not set, or can't be read"
        raise NotFoundError(
            f"{router.base_url} lists no backends at /model/info or /workers, "
            f"and router.config {in_file}"
        )
    serves = [row for row in [*(running or ()), *rows] if not row.hosted]
    if not is_settled and not all(row.base_url or row.hosted for row in running or ()):
        raise NotFoundError(f"the router does not tell the address of every row of {route!r}")
    if found := [FoundReplica(row.base_url, True, row.model) for row in serves if row.base_url]:
        return found
    which = f"the route {route!r}" if route else "the tier, which has no route"
    raise NotFoundError(f"the router has no serve for {which}")


async def _running(client: Client, route: str | None) -> list[Backend] | None:
    """Return the router's backends, or None if it keeps no list or is not running."""
    try:
        routes = await running_routes(client, route)
    except WithheldError as error:
        raise NotFoundError(f"the router's list can't be read: {error}") from None
    return routes.of(route or "") if routes else None


async def _from_dns(tier: Tier) -> list[FoundReplica]:
    parts = urlsplit(tier.base_url)
    if parts.scheme == "https":
        raise UsageError(
            f'tiers.{tier.name}: "dns" finds addresses, and a certificate is for a name; '
            "list https replicas by name, or have a command print them"
        )
    port = parts.port or 80
    try:
        with anyio.fail_after(ROUTE_TIMEOUT_S):
            records = await anyio.getaddrinfo(parts.hostname, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        records = []
    # A dual-stack serve has an address in each family, and is still one serve.
    hosts = {str(where[0]) for family, *_, where in records if family == socket.AF_INET}
    hosts = hosts or {f"[{where[0]}]" for *_, where in records}
    if not hosts:
        raise NotFoundError(f"the name {parts.hostname} has no address")
    urls = [parts._replace(netloc=f"{host}:{port}").geturl() for host in sorted(hosts)]
    return [FoundReplica(url) for url in urls]


async def _from_command(config: Config, tier: Tier) -> list[FoundReplica]:
    command = tuple(tier.replicas_from or ())
    try:
        printed = await run_command(command, config.path.parent, _COMMAND_S)
    except CommandError as error:
        raise NotFoundError(error.describe(tier.redactor())) from None
    if len(printed.encode()) >= LONGEST_OUTPUT:
        raise NotFoundError(f"{command[0]} printed over {LONGEST_OUTPUT // 1024} KiB")
    lines = (line.partition("#")[0] for line in printed.lstrip("\ufeff").splitlines())
    words = [word for line in lines for word in line.replace(",", " ").split()]
    if not words:
        raise NotFoundError(f"{command[0]} printed no URL")
    # Any word would do for a host's name, and "No resources found" must not be tried as three.
    if not all("://" in word or word.rpartition(":")[2].isdigit() for word in words):
        raise NotFoundError(f"{command[0]} printed something that is no URL and no host:port")
    return [FoundReplica(word) for word in words]
