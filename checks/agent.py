import preflight
from preflight import Serve, Tier, check


def _require_clients(tier: Tier) -> None:
    preflight.read_clients(tier)


# It is exclusive, because other requests would evict its prefix and move the serve's counters.
@check("agent", exclusive=True, long_prompts=True, validate=_require_clients)
async def agent(serve: Serve) -> None:
    """A long session in each client's own shape is accepted, remembered and cached."""
    # Import it here, so that a gate without this check does not load the profiles.
    await preflight.check_agents(serve)
