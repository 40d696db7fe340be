"""Read JSON that a server sent, trusting none of its types."""

from typing import Any

import orjson

from ..config.nesting import MOST_DEPTH, is_too_deep

Json = dict[str, Any]

# Far above what serves send. Parsed, a value takes up to a hundred times its bytes.
_MOST_CONTAINERS = 500_000
_MOST_VALUES = 2_500_000


def parse(data: bytes | str) -> Any:
    """Return the JSON value, or None. Invalid UTF-8 becomes U+FFFD, as it does in a client."""
    text = data.decode(errors="replace") if isinstance(data, bytes) else data
    try:
        value = None if too_large(text) else orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return None if _containers(text) > MOST_DEPTH and is_too_deep(value) else value


def too_large(text: str) -> str | None:
    """Name the limit that a JSON text exceeds, if any, without parsing it."""
    if len(text) <= _MOST_CONTAINERS or not text.lstrip().startswith(("{", "[")):
        return None
    if _containers(text) > _MOST_CONTAINERS:
        return f"JSON of over {_MOST_CONTAINERS:,} objects and arrays"
    return f"JSON of over {_MOST_VALUES:,} values" if text.count(",") > _MOST_VALUES else None


def _containers(text: str) -> int:
    return text.count("{") + text.count("[")


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_dicts(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def as_count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def one_line(whole: str, length: int) -> str:
    """Return an excerpt of a text of any size, with its white space collapsed."""
    return excerpt(" ".join(excerpt(whole, 100 * length).split()), length)


def dumps(value: object) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return "(nested too deeply)"


def error_message(body: object) -> str | None:
    """Return an error body's message: nested (vLLM), flat (SGLang) or FastAPI's `detail`."""
    body = as_dict(body)
    error = body if body.get("object") == "error" else body.get("error") or body.get("detail")
    if not error:
        return None
    return as_text(error) or as_text(as_dict(error).get("message")) or dumps(error)


def excerpt(whole: str, length: int = 160) -> str:
    """Shorten a long text to its start and its end."""
    if len(whole) <= length:
        return whole
    tail = length // 3
    return f"{whole[: length - tail - 3]} … {whole[-tail:]}"
