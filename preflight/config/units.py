"""Sizes, durations and URLs, as people type them."""

import math
import re
from urllib.parse import urlsplit

_SIZE = re.compile(r"(\d{1,3}(?:[,_ ]\d{3})+|\d+(?:\.\d+(?= ?[km]))?) ?([km])?", re.IGNORECASE)
_SIZE_UNITS = {"": 1, "k": 1024, "m": 1024 * 1024}
_DURATION_PART = r"(\d+(?:\.\d+)?) ?(ms|s|min|m|h|d) ?"
_DURATION_UNITS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_API_ROUTES = ("/chat/completions", "/completions", "/models")


def size(value: object) -> int:
    """Parse a count such as 32768, "32,768" or "32k". As in model cards, k is 1,024."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and len(value) < 30 and (match := _SIZE.fullmatch(value.strip())):
        number = float(re.sub("[,_ ]", "", match[1]))
        return round(number * _SIZE_UNITS[(match[2] or "").lower()])
    raise ValueError(f"{value!r} is not a size such as 32768 or 32k")


def positive_size(value: object) -> int:
    if (count := size(value)) < 1:
        raise ValueError("it must be at least 1")
    return count


def spoken_size(count: int) -> str:
    return f"{count // 1024:,}k" if count and count % 1024 == 0 else f"{count:,}"


def duration(value: object) -> float:
    """Parse a duration such as 90, "90s", "20m" or "1h30m", and return it in seconds."""
    text = str(value).strip().lower()
    if len(text) < 30 and re.fullmatch(f"(?:{_DURATION_PART})+", text):
        parts = re.findall(_DURATION_PART, text)
        return sum(float(number) * _DURATION_UNITS[unit] for number, unit in parts)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{value!r} is not a duration such as 90, 20m or 1h")
    return seconds


def spoken_duration(seconds: float) -> str:
    """Format a duration in the largest unit that keeps it readable."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.3g} s"


def http_url(value: object) -> str:
    """Parse an http(s) URL. Errors never repeat it, since it may hold a password."""
    text = str(value).strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        port = parts.port
    except ValueError:
        raise ValueError("the URL has a bad host or port") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or port == 0:
        raise ValueError("expected a URL such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password:
        raise ValueError("the URL holds credentials; pass them with api_key_env or headers")
    if re.search(r"[^!-~]", text):
        raise ValueError("the URL holds a space or a character that is not ASCII")
    return parts._replace(netloc=parts.netloc.lower()).geturl()


def base_url(value: object) -> str:
    """Return the root of an OpenAI-compatible API, which ends in its version: .../v1."""
    parts = urlsplit(http_url(value))
    if parts.query or parts.fragment:
        raise ValueError("the URL has a query; pass a key with api_key_env or headers")
    path = parts.path.rstrip("/")
    route = next((route for route in _API_ROUTES if path.endswith(route)), "")
    path = path.removesuffix(route)
    if not re.search(r"/v\d+\w*(/|$)", path) and not (route and path):
        path += "/v1"
    return parts._replace(path=path).geturl()
