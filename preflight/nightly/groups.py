"""Which tiers would disturb one another."""

from urllib.parse import urlsplit

from ..config.tier import Tier
from ..config.urls import same_serve

_LOOPBACK = {"localhost": "127.0.0.1", "::1": "127.0.0.1"}


def share_hardware(one: Tier, other: Tier) -> bool:
    """A tier that declares no GPU may be on any of its host's."""
    if same_serve(one.base_url, other.base_url):
        return True
    if one.gpu and other.gpu:
        return not set(one.gpu).isdisjoint(other.gpu)
    return _host(one) == _host(other)


def groups_of(tiers: list[Tier]) -> list[list[Tier]]:
    """The tiers of one group take turns; different groups run side by side."""
    groups: list[list[Tier]] = []
    for tier in tiers:
        joined = [group for group in groups if any(share_hardware(tier, each) for each in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(each for group in joined for each in group), tier])
    return groups


def _host(tier: Tier) -> str:
    host = urlsplit(tier.base_url).hostname or ""
    return _LOOPBACK.get(host, host)
