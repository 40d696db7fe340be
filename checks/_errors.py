"""How a serve refuses a request that is plainly wrong."""

from typing import Any

from preflight import Reply, Serve

from ._tasks import parsed

_REFUSALS = ("http-error", "template-broken", "error-inside-200")


async def expect_clean_refusal(serve: Serve, body: dict[str, Any], what: str) -> Reply | None:
    """Clients retry a 5xx, and show their user `error.message`. Returns a clean refusal."""
    reply = await serve.send(body, tolerate=_REFUSALS)
    if reply.ok or (reply.failure and reply.failure.code not in _REFUSALS):
        return None
    refusal = parsed(reply.raw)
    error = refusal.get("error") if isinstance(refusal, dict) else None
    if not 400 <= (reply.status or 0) < 500:
        serve.report("error-unclean", f"{what} gets no 4xx: {reply}", reply, about="status")
    elif not (isinstance(error, dict) and error.get("message")):
        message = f"{what} is refused with no error.message: {reply.raw[:200]!r}"
        serve.report("error-unclean", message, reply, about="body")
    else:
        return reply
    return None
