"""The APIs through which a model can be called, with one module per API."""

from ...errors import UsageError, suggest
from .base import Protocol
from .chat import Chat
from .completions import Completions
from .embeddings import Embeddings
from .messages import Messages
from .rerank import Rerank
from .responses import Responses

# If a tier names no API, the first of these that the serve has is used.
PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol
    for protocol in (Chat(), Responses(), Messages(), Completions(), Embeddings(), Rerank())
}

__all__ = ["PROTOCOLS", "Protocol", "protocol_named"]


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise UsageError(f"no API is named {name!r}; {suggest(name, PROTOCOLS)}")
    return PROTOCOLS[name]
