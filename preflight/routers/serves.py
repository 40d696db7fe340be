"""Reach the serve behind a router's row directly."""

from ..config.tier import Tier
from ..config.urls import shown
from ..errors import UsageError
from .base import Backend


def bare_tier(row: Backend) -> Tier:
    """Describe the row's serve as `--base-url` would, with the key that the router sends it."""
    headers = {"Authorization": f"Bearer {row.key}"} if row.key else {}
    try:
        tier = Tier(base_url=row.base_url or "", model=row.model or None, headers=headers)
    except ValueError:
        raise UsageError(f"{shown(row.base_url or '')} or its key can't be used") from None
    return tier.over(row.api) if row.mode else tier
