"""Catch a mistyped key before the install, so that its route never goes down."""

from ..config.tier import Tier
from ..config.urls import same_serve
from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..routers.base import Backend
from ..routers.serves import bare_tier
from ..send.connect import discover
from ..wire.unreachable import UnreachableError
from .edits import Edits, describe, same_model


async def refused_keys(edits: Edits, tier: Tier) -> list[Finding]:
    """Report each row whose serve takes its old key and refuses its new one.

    Every other edit is left to the trial through the router, which alone has its network.
    """
    if not same_serve(tier.addresses[0], tier.base_url):
        return []
    findings = []
    for row in edits.rows:
        old = next((old for old in edits.old.of(row.route) if same_model(row, old)), None)
        if not (old and row.key and row.base_url) or row.hosted or row.key == old.key:
            continue
        if await _problem(old) is None and await _problem(row) == "auth-rejected":
            seen = f"{describe(row)}: the serve refuses the new key, and takes the old one"
            findings.append(finding("row-broken", seen))
    return findings


async def _problem(row: Backend) -> str | None:
    """Return the code of whatever keeps the row's serve from listing its models."""
    try:
        await discover(bare_tier(row))
    except UnreachableError as error:
        return error.problem.code
    except UsageError:
        return "unreachable"
    return None
