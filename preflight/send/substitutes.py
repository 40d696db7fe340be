"""Replies that a cache or a fallback gave in the serve's place."""

import random

from ..wire.reply import Problem, Reply
from ..wire.request import Request

NO_CACHE = {"cache": {"no-cache": True}}  # LiteLLM ignores Cache-Control.
FELL_BACK, CACHED = "route-fell-back", "cache-answered"
_LITELLM_HIT = "x-litellm-cache-key"
# Match headers by name, since a header about the KV cache may say "hit" too.
_CACHE_HEADERS = {
    *("cache-status", "x-cache", "x-cache-status", "x-proxy-cache", "cf-cache-status"),
    *("cf-aig-cache-status", "helicone-cache", "x-portkey-cache-status"),
}


def substituted(reply: Reply) -> Problem | None:
    """Return a problem if the reply's headers say that a cache or a fallback gave it."""
    headers = reply.headers
    if reply.status != 200:
        return None
    if (count := headers.get("x-litellm-attempted-fallbacks", "0")) not in ("", "0"):
        seen = f"x-litellm-attempted-fallbacks is {count[:20]}"
        return Problem(FELL_BACK, f"a fallback answered, and not the route that was asked: {seen}")
    for name, value in headers.items():
        says_hit = name in _CACHE_HEADERS and "hit" in value.lower()
        if says_hit or (name in (_LITELLM_HIT, "age") and value not in ("", "0")):
            return Problem(CACHED, f"a response cache answered, as the header {name} says")
    return None


def is_litellm_hit(reply: Reply) -> bool:
    return bool(reply.headers.get(_LITELLM_HIT))


def fell_back(reply: Reply) -> bool:
    return (other := substituted(reply)) is not None and other.code == FELL_BACK


def uncacheable(request: Request) -> Request:
    """Vary `top_p` by under 0.01%, so that no response cache has seen this request."""
    top_p = request.fields.get("top_p") or 1
    if not isinstance(top_p, int | float):
        return request
    return request.with_fields({"top_p": round(top_p * (1 - random.random() / 1e4), 12)})
