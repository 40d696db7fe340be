"""The window that a long-context check must fill."""

from preflight import Serve


def window_to_prove(serve: Serve) -> int:
    """Return `needle_ctx`, limited to the serve's window if the user did not set it."""
    tier, limit = serve.tier, serve.identity.context_limit
    if not tier.window_is_a_guess or limit is None:
        return tier.needle_ctx
    if limit < tier.needle_ctx:
        message = f"the serve holds {limit:,} tokens, so the default {tier.needle_ctx:,} is lowered"
        serve.report("window-lowered", message)
    return min(tier.needle_ctx, limit - serve.thinking_room(limit // 4))
