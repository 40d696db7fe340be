"""Faults of streams, proxies and liveness."""

from ..exchange import Exchange
from .registry import fault


@fault("wire")
def done_missing(exchange: Exchange) -> None:
    """Streams end without [DONE]."""
    del exchange.events[-1:]


@fault("wire")
def role_missing(exchange: Exchange) -> None:
    """No delta of a stream has a role."""
    for delta in exchange.deltas():
        delta.pop("role", None)


@fault("wire")
def stream_cut(exchange: Exchange) -> None:
    """Streams end before their finish reason."""
    del exchange.events[3:]


@fault("wire")
def proxy_buffering(exchange: Exchange) -> None:
    """A stream arrives in one lump at its end. It needs --itl-ms to show."""
    exchange.delivery = "buffered"


@fault("wire")
def abort_holds_slot(exchange: Exchange) -> None:
    """Work goes on after the client has left. It needs --itl-ms and --slots to show."""
    exchange.delivery = "deaf"


@fault("wire")
def engine_dead_health_ok(exchange: Exchange) -> None:
    """The engine dies at the tenth request, and the health route goes on saying 200."""
    if exchange.number >= 10:
        exchange.delivery = "fatal"


@fault("wire")
def hangs(exchange: Exchange) -> None:
    """No chat request is ever answered."""
    exchange.delivery = "hang"


@fault("wire")
def trickles(exchange: Exchange) -> None:
    """Replies are keep-alive bytes, for ever."""
    exchange.delivery = "trickle"


@fault("wire")
def resets(exchange: Exchange) -> None:
    """The connection drops halfway through each reply."""
    exchange.delivery = "reset"


@fault("wire")
def sends_html(exchange: Exchange) -> None:
    """A sign-in page comes back, with HTTP 200."""
    exchange.delivery = "html"


@fault("wire")
def never_ends(exchange: Exchange) -> None:
    """Replies are bytes at full speed, for ever."""
    exchange.delivery = "endless"


@fault("wire")
def streams_crossed(exchange: Exchange) -> None:
    """Streams that run at once share a buffer, and get some of each other's events."""
    if exchange.streamed:
        exchange.delivery = "crossed"
