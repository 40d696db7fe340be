"""The limits on JSON that is to be sent on, whether a user or a server wrote it."""

import json

import orjson

MOST_DEPTH = 100


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return False
        level = [
            item
            for each in containers
            for item in (each.values() if isinstance(each, dict) else each)
        ]
    return True


def require_sendable(value: object) -> None:
    """Raises ValueError for what Python reads as JSON or TOML, and no request can carry."""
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
