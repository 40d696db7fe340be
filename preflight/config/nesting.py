"""The limits on JSON that is to be sent on, whether a user or a server wrote it."""

import json

import orjson

MOST_DEPTH = 100


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return False
        level = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    return True


def require_sendable(value: object) -> None:
    """Raise ValueError for a value that Python reads from JSON or TOML but can't send."""
    if is_too_deep(value):
        raise ValueError(f"it is nested more than {MOST_DEPTH} deep")
    try:
        json.dumps(value, allow_nan=False, default=str)
        orjson.dumps(value)
    except ValueError:
        raise ValueError("it holds NaN or an infinite number, which JSON can't carry") from None
    except orjson.JSONEncodeError as error:
        if "Integer" in str(error):
            raise ValueError("it holds a whole number of more than 64 bits") from None
        raise ValueError("it holds half of a surrogate pair, such as \\ud83d alone") from None
