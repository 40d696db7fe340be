"""Find values in JSON by their path, and make edited copies."""

import copy
from collections.abc import Iterator
from typing import Any

from ..wire.untrusted import Json

JsonPath = tuple[str | int, ...]


def at(body: Any, path: JsonPath) -> Any:
    for step in path:
        body = body[step]
    return body


def with_value(body: Json, path: JsonPath, value: object) -> Json:
    changed = copy.deepcopy(body)
    at(changed, path[:-1])[path[-1]] = value
    return changed


def without(body: Json, *paths: JsonPath) -> Json:
    changed = copy.deepcopy(body)
    # In reverse order, no deletion moves or removes the target of a later one.
    for path in sorted(paths, reverse=True):
        del at(changed, path[:-1])[path[-1]]
    return changed


def walk(value: object, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    yield path, value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*path, step))
