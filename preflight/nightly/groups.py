"""Find the tiers that would disturb one another."""

from ..config.tier import Tier
from ..config.urls import address_of, host_of


def share_hardware(one: Tier, other: Tier) -> bool:
    """Return whether two tiers may share a GPU. One that declares none may use any on its host."""
    ours, theirs = _urls(one), _urls(other)
    if not set(map(address_of, ours)).isdisjoint(map(address_of, theirs)):
        return True
    if _gpus(one) and _gpus(other):
        return not _gpus(one).isdisjoint(_gpus(other))
    return not set(map(host_of, ours)).isdisjoint(map(host_of, theirs))


def groups_of(tiers: list[Tier]) -> list[list[Tier]]:
    """Group the tiers that must take turns. Different groups can run side by side."""
    groups: list[list[Tier]] = []
    for tier in tiers:
        joined = [group for group in groups if any(_may_meet(tier, other) for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(other for group in joined for other in group), tier])
    return groups


def _may_meet(one: Tier, other: Tier) -> bool:
    """Replicas that have yet to be looked up may be anywhere."""
    return bool(one.replicas_from or other.replicas_from) or share_hardware(one, other)


def _urls(tier: Tier) -> list[str]:
    return [tier.base_url, *tier.replicas, *tier.replica_addresses.values()]


def _gpus(tier: Tier) -> set[str]:
    return set(tier.gpu).union(*tier.replica_gpus.values())
