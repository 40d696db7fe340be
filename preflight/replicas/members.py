"""Find the serves that a tier runs on, and which of them may be asked."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio

from ..config import units
from ..config.file import Config
from ..config.secrets import secrets_in
from ..config.tier import Tier
from ..config.urls import address_of, host_of, same_serve, shown
from ..errors import UsageError
from ..evidence.codes import Effect, finding
from ..evidence.document import Finding
from ..routers.base import Backend, Routes
from ..routers.proof import live_routes, siblings_in
from .sources import FoundReplica, NotFoundError, look_up

_POLL_S = 1

log = logging.getLogger(__name__)


@dataclass
class Members:
    tier: Tier
    # This holds a copy of the tier for each replica that will be asked.
    asked: list[Tier] = field(default_factory=list)
    # These are the replicas that `only_replicas` leaves out.
    left_out: list[str] = field(default_factory=list)
    # These are the router's addresses for all replicas, asked or not.
    behind_router: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def urls(self) -> list[str]:
        return [replica.base_url for replica in self.asked]

    @property
    def is_one_serve(self) -> bool:
        """Return whether the tier can be treated as if it had no replicas."""
        plain = not self.left_out and not self.tier.replicas_from
        return plain and self.urls == [self.tier.base_url]

    def listed(self) -> list[str]:
        """Describe the replicas for a dry run, and raise UsageError if the lookup failed."""
        for found in self.findings:
            if found.code == "replicas-not-found":
                raise UsageError(f"{self.tier.name}: {found.code}: {found.message}")
        lines = [] if self.is_one_serve else [f"  replica {url}" for url in self.urls]
        lines += (f"  left out {url}" for url in self.left_out)
        if self.tier.replicas_from:
            lines.append("  These were looked up; no replica was asked.")
        return lines + [f"  {found.code}: {found.message}" for found in self.findings]

    def with_siblings(self, replica: Tier) -> Tier:
        """List the others in a replica's tier, since any of them may answer the route."""
        others = [url for url in self.behind_router if not same_serve(url, replica.addresses[0])]
        return replica.model_copy(update={"replicas": tuple(others)})


async def find_members(
    config: Config,
    tier: Tier,
    *,
    routes: Routes | None = None,
    added: Sequence[Backend] = (),
    wait: float = 0,
) -> Members:
    """Find the tier's replicas.

    A promotion gives its candidate's `routes`, and the rows that it has `added` to the tier's
    route. Those rows are replicas whether or not the tier lists them.
    """
    members = Members(tier)
    listed = [FoundReplica(url, as_routed=True) for url in tier.replicas]
    # In a container, the router's addresses may mean other hosts here, or none.
    is_elsewhere = not same_serve(tier.addresses[0], tier.base_url)
    unasked = [serve.url for serve in listed if is_elsewhere and not _ours(tier, serve.url)]
    found = await _discovered(config, members, routes, wait) if tier.replicas_from else []

    # With DNS the tier's own URL is a name for all of them, and reaches any one.
    is_a_name = tier.replicas_from == "dns" and found
    own = [] if is_a_name else [tier]
    new = [FoundReplica(row.base_url or "", True, row.model) for row in added]
    found += _usable(members, [row for row in new if not is_elsewhere or _ours(tier, row.url)])
    reached = [_at(tier, serve) for serve in [*listed, *found] if serve.url not in unasked]
    unique: dict[object, Tier] = {}
    for replica in [*own, *reached]:
        unique.setdefault(address_of(replica.base_url), replica)
    members.asked = list(unique.values())
    members.behind_router = [*(replica.addresses[0] for replica in members.asked), *unasked]
    if tier.replicas_from in (None, "router") or routes:
        rows = siblings_in(routes or live_routes(config.sections.router, tier), tier)
        known = {address_of(url) for url in [*members.behind_router, *members.urls]}
        urls = (row.base_url or "" for row in rows if not row.hosted)
        unasked += [url for url in urls if address_of(url) not in known]

    if tier.only_replicas:
        _narrow(members, unasked)
    members.findings += _added_unasked(members, new)
    _withhold_key(members, found)
    covered = {address_of(url) for url in [*members.urls, *members.left_out]}
    covered |= {address_of(row.url) for row in new}
    if unchecked := [url for url in unasked if address_of(url) not in covered]:
        members.findings.append(_unchecked(unchecked, is_elsewhere))
    log.debug("%s: its replicas are %s", tier.name, ", ".join(members.urls))
    return members


def describes(tier: Tier, row: Backend) -> bool:
    """Return whether the row's serve is one that the tier names."""
    urls = [tier.addresses[0], *tier.replicas, *tier.replica_addresses]
    return any(map(row.is_at, urls)) and (not tier.model or row.model in (None, tier.model))


def replica_at(tier: Tier, row: Backend) -> tuple[Tier | None, list[Finding]]:
    """Return the tier as it stands at the row's serve, or the reasons not to ask that serve."""
    members, url = Members(tier), row.base_url or ""
    if not same_serve(tier.addresses[0], tier.base_url) and not _ours(tier, url):
        return None, [_unchecked([url], is_elsewhere=True, effect="fails")]
    found = _usable(members, [FoundReplica(url, True, row.model)])
    model = {"model": row.model or tier.model}
    members.asked = [_at(tier, serve).model_copy(update=model) for serve in found]
    _withhold_key(members, found)
    return next(iter(members.asked), None), members.findings


async def _discovered(
    config: Config, members: Members, routes: Routes | None, wait: float
) -> list[FoundReplica]:
    tier, give_up = members.tier, anyio.current_time() + wait
    while True:
        try:
            found = await look_up(config, tier, routes)
            break
        except NotFoundError as error:
            if anyio.current_time() >= give_up:
                members.findings.append(finding("replicas-not-found", tier.redactor()(str(error))))
                return []
            await anyio.sleep(_POLL_S)
    return _usable(members, found)


def _usable(members: Members, found: list[FoundReplica]) -> list[FoundReplica]:
    tier, usable = members.tier, []
    for serve in found:
        try:
            usable.append(serve._replace(url=units.base_url(serve.url)))
        except ValueError as error:
            seen = f"{tier.redactor()(shown(serve.url))} can't be asked: {error}"
            members.findings.append(finding("replicas-not-found", seen))
    return usable


def _ours(tier: Tier, as_routed: str) -> str | None:
    """Return our address for a serve that the router calls `as_routed`, if the tier has it."""
    pairs = {tier.addresses[0]: tier.base_url} | tier.replica_addresses
    return next((ours for theirs, ours in pairs.items() if same_serve(theirs, as_routed)), None)


def _at(tier: Tier, found: FoundReplica) -> Tier:
    url = (found.as_routed and _ours(tier, found.url)) or found.url
    if same_serve(url, tier.base_url):
        return tier
    theirs = (theirs for theirs, ours in tier.replica_addresses.items() if same_serve(ours, url))
    changes = {"base_url": url, "address_from_router": next(theirs, None)}
    return tier.model_copy(update=changes | {"model": found.model or tier.model})


def _narrow(members: Members, unasked: list[str]) -> None:
    tier = members.tier
    named = [_at(tier, FoundReplica(url, as_routed=True)) for url in tier.only_replicas]
    wanted = {address_of(replica.base_url): replica for replica in named}
    known = {address_of(replica.base_url): replica for replica in members.asked}
    if not tier.replicas and not tier.replicas_from and not unasked:
        # There is no set to choose from, so these are the set.
        members.asked = list((known | wanted).values())
        members.behind_router = [replica.addresses[0] for replica in members.asked]
        return
    # A list that is looked up may lack a new replica until that has passed.
    unknown = wanted.keys() - known.keys() - set(map(address_of, unasked))
    if unknown and not tier.replicas_from:
        url, has = wanted[unknown.pop()].base_url, ", ".join(members.urls)
        raise UsageError(f"`only_replicas`: {url} is none of these: {has}")
    members.left_out = [replica.base_url for key, replica in known.items() if key not in wanted]
    members.asked = [known.get(key, replica) for key, replica in wanted.items()]


def _added_unasked(members: Members, added: list[FoundReplica]) -> list[Finding]:
    """Report added replicas that were not asked. Only those with traffic may be left out."""
    tier, findings = members.tier, []
    asked, left_out = set(map(address_of, members.urls)), set(map(address_of, members.left_out))
    ours = {row.url: address_of(_at(tier, row).base_url) for row in added}
    if skipped := [shown(url) for url, address in ours.items() if address in left_out]:
        seen = f"the candidate adds {', '.join(skipped)}, which `only_replicas` leaves out"
        fix = "Name every replica that the candidate adds."
        findings.append(finding("replicas-unchecked", seen, effect="fails", fix=fix))
    if unknown := [url for url, address in ours.items() if address not in asked | left_out]:
        findings.append(_unchecked(unknown, is_elsewhere=True, effect="fails"))
    return findings


def _withhold_key(members: Members, found: list[FoundReplica]) -> None:
    """Drop replicas on unknown hosts, so that adding a router row can't obtain the key."""
    tier = members.tier
    written = [tier.base_url, *tier.replicas, *tier.replica_addresses.values(), *tier.only_replicas]
    addresses, hosts = {address_of(url) for url in written}, {host_of(url) for url in written}
    has_secret = "key" in tier.given or any(secrets_in(tier.extra_body))

    def is_allowed(url: str) -> bool:
        if address_of(url) in addresses:
            return True
        if tier.replica_hosts:
            return tier.allows_host_of(url)
        # The addresses of the tier's own name are where its key goes anyway.
        return not has_secret or host_of(url) in hosts or tier.replicas_from == "dns"

    if found and (refused := [url for url in members.urls if not is_allowed(url)]):
        members.asked = [replica for replica in members.asked if replica.base_url not in refused]
        seen = f"nothing was sent to {', '.join(map(shown, refused))}"
        members.findings.append(finding("replica-not-allowed", seen))


def _unchecked(urls: list[str], is_elsewhere: bool, effect: Effect | None = None) -> Finding:
    names = ", ".join(dict.fromkeys(map(shown, urls)))
    seen = f"the route is also served by {names}, which nothing here has checked"
    fix = (
        "address_from_router shows that the router's addresses are not ours. List each under "
        f'replicas, and give our own: replica_addresses = {{ "{shown(urls[0])}" = "OUR-URL" }}.'
    )
    return finding("replicas-unchecked", seen, effect=effect, fix=fix if is_elsewhere else None)
