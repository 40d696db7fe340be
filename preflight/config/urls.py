"""Compare and show the URLs that a router's config or headers hold."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from . import units
from .secrets import MASK

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_API_PATH = re.compile(r"/(?:(?:chat/)?completions|responses|messages|embeddings|rerank)/?(?=$|\?)")
_PLAIN_SEGMENT = re.compile(r"|v\d\w{0,6}|api|openai|chat|completions")


def same_serve(one: str, other: str) -> bool:
    """Return whether two spellings of a URL reach the same API."""
    return address_of(one) == address_of(other)


def same_host(one: str, other: str) -> bool:
    """Return whether two URLs name one machine. A URL that can't be read matches none."""
    try:
        return host_of(units.base_url(one)) == host_of(units.base_url(other))
    except ValueError:
        return False


def shown(url: str) -> str:
    """Return a URL from a router's config or headers, with any possible secret masked."""
    scheme, rest = _without_credentials(url)
    host, *path = rest.split("/")
    # What follows an @ may as well be the end of a query's value.
    if "@" in url.partition("?")[2]:
        return scheme + MASK
    return scheme + "/".join([host, *(s if _PLAIN_SEGMENT.fullmatch(s) else MASK for s in path)])


def backend_name(url: str) -> str:
    """Return one name for a serve, whichever of its routes a router's log or header gives."""
    return shown(_API_PATH.sub("", url[:300], count=1)).rstrip("/")


def _without_credentials(url: str) -> tuple[str, str]:
    scheme = match[0] if (match := re.match(r"[A-Za-z+]{1,20}://", url)) else ""
    return scheme, re.split("[?#]", url.removeprefix(scheme).rpartition("@")[2], maxsplit=1)[0]


def host_of(url: str) -> str:
    host = urlsplit(url).hostname or ""
    return "localhost" if host in _LOOPBACK else host


@lru_cache(maxsize=4096)
def address_of(url: str) -> object:
    """Return a key that is equal for every spelling of one API's URL."""
    try:
        parts = urlsplit(units.base_url("".join(_without_credentials(url))))
    except ValueError:
        return url
    port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    return parts.scheme, host_of(parts.geturl()), port, parts.path


def looks_like_url(text: str) -> bool:
    """Tell a serve's address, with or without its scheme, from the name of a tier or a file."""
    return bool(re.match(r"\w+://|([\w.-]+|\[[\da-fA-F:]+\]):\d+(/|$)", text))
