"""What a reply says of the feature that its request tried."""

from preflight import Reply, Serve

# These say nothing about the feature: no answer, a wrong key, or a rate limit.
UNHEARD = (None, 401, 403, 429)
_CLEAN_REFUSALS = (400, 413, 415, 422, 501)
_ABOUT_THE_REQUEST = ("http-error", "tool-parser-missing", "template-broken", "context-too-small")


def is_refusal(reply: Reply) -> bool:
    """Return whether this is a clean refusal, which is a fact about the serve and no fault."""
    return bool(
        reply.failure
        and reply.failure.code in _ABOUT_THE_REQUEST
        and reply.status in _CLEAN_REFUSALS
    )


def note_support(serve: Serve, feature: str, reply: Reply) -> None:
    if reply.ok:
        serve.supports.setdefault(feature, "yes")
    elif reply.status not in UNHEARD:
        serve.supports[feature] = "refused" if is_refusal(reply) else "broken"


def warn_if_unclean(serve: Serve, feature: str, reply: Reply) -> None:
    """Only warn for an optional feature, where a server error may just mean "unsupported"."""
    if reply.failure and reply.failure.code == "http-error" and not is_refusal(reply):
        message = f"a request with {feature} gets no clean refusal: {reply}"
        serve.report("error-unclean", message, reply, about=feature)
