"""The APIs that a model may be asked by, one module an API."""

from ...errors import UsageError, suggest
from .base import Protocol
from .chat import Chat
from .completions import Completions
from .embeddings import Embeddings
from .messages import Messages
from .rerank import Rerank
from .responses import Responses

# A serve that names no API is asked by the first of these that it has.
PROTOCOLS: dict[str, Protocol] = {
    each.name: each
    for each in (Chat(), Responses(), Messages(), Completions(), Embeddings(), Rerank())
}

__all__ = ["PROTOCOLS", "Protocol", "protocol_named"]


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise UsageError(f"no API is named {name!r}; {suggest(name, PROTOCOLS)}")
    return PROTOCOLS[name]
