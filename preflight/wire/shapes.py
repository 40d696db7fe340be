"""Read JSON that a server sent, trusting none of its types."""

from typing import Any

import orjson

Json = dict[str, Any]


def parse(data: bytes | str) -> Any:
    """The JSON value, or None. Bytes that are not UTF-8 become U+FFFD, as in a client."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return parse(data.decode(errors="replace")) if isinstance(data, bytes) else None


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def dumps(value: object) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return "(nested too deeply)"


def error_message(body: object) -> str | None:
    """The message of an error body: nested (vLLM), flat (SGLang) or FastAPI's `detail`."""
    body = table(body)
    error = body if body.get("object") == "error" else body.get("error") or body.get("detail")
    if not error:
        return None
    return text(error) or text(table(error).get("message")) or dumps(error)


def excerpt(whole: str, length: int = 160) -> str:
    """The start and the end of a text, where it is too long to show."""
    if len(whole) <= length:
        return whole
    tail = length // 3
    return f"{whole[: length - tail - 3]} … {whole[-tail:]}"
