"""A user's patterns and schemas against a model's text, in bounded time.

Python's own `re` can't be stopped, and a schema can take any time at all.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

SECONDS = 2
_TOO_SLOW = f"its pattern or schema was still at work after {SECONDS} s"
_BY_NAME = ("patternProperties", "additionalProperties", "unevaluatedProperties")

Keyword = Callable[[Any, Any, Any, Any], Iterator[Exception]]


class Violation(NamedTuple):
    keyword: str
    path: str
    value: object

    def __str__(self) -> str:
        return f"{self.keyword!r} at {self.path}"


class Matcher:
    """A matcher raises TimeoutError once its work has taken `SECONDS` of CPU in total."""

    def __init__(self) -> None:
        self._give_up = time.thread_time() + SECONDS

    def finds(self, pattern: str, text: str) -> bool:
        try:
            return regex.search(pattern, text, timeout=self.seconds_left()) is not None
        except TimeoutError:
            raise TimeoutError(_TOO_SLOW) from None

    def fits(self, schema: dict[str, Any], value: object) -> bool:
        return self.violation(schema, value) is None

    def violation(self, schema: dict[str, Any], value: object) -> Violation | None:
        _AT_WORK.set(self)
        # A schema that names its draft would get that draft's stock validator when it recurses.
        plain = {key: rule for key, rule in schema.items() if key != "$schema"}
        # With the default registry, a `$ref` to a URL would be fetched.
        error = next(_bounded_validator()(plain, registry=Registry()).iter_errors(value), None)
        return error and Violation(error.validator, error.json_path, error.instance)

    def seconds_left(self) -> float:
        if (left := self._give_up - time.thread_time()) <= 0:
            raise TimeoutError(_TOO_SLOW)
        return left


_AT_WORK = ContextVar[Matcher]("matcher")


@cache
def _bounded_validator() -> Any:
    """Build the class once, since that takes longer than most validations."""
    stock = Draft202012Validator.VALIDATORS
    keywords = dict(stock, pattern=_pattern, uniqueItems=_unique_items)
    keywords |= {name: partial(_with_names_matched, name, stock) for name in _BY_NAME}
    timed = {name: partial(_in_time, keyword) for name, keyword in keywords.items()}
    return validators.extend(Draft202012Validator, timed)  # type: ignore[no-untyped-call]


def _in_time(keyword: Keyword, *arguments: Any) -> Iterator[Exception]:
    _AT_WORK.get().seconds_left()
    return keyword(*arguments)


def _pattern(_: Any, wanted: str, instance: object, __: Any) -> Iterator[Exception]:
    if isinstance(instance, str) and not _AT_WORK.get().finds(wanted, instance):
        yield ValidationError(f"it does not match {wanted!r}")


def _with_names_matched(
    keyword: str, stock: Any, validator: Any, wanted: Any, instance: Any, schema: Any
) -> Iterator[Exception]:
    """Apply the stock keyword after expanding the schema's patternProperties to properties."""
    patterns = schema.get("patternProperties", {})
    matched = {
        name: {
            "allOf": [
                rule for pattern, rule in patterns.items() if _AT_WORK.get().finds(pattern, name)
            ]
        }
        for name in (instance if isinstance(instance, dict) else ())
    }
    named = {name: rules for name, rules in matched.items() if rules["allOf"]}
    plain = {key: rule for key, rule in schema.items() if key != "patternProperties"}
    plain["properties"] = schema.get("properties", {}) | named
    if keyword == "patternProperties":
        yield from stock["properties"](validator, named, instance, plain)
    else:
        yield from stock[keyword](validator, wanted, instance, plain)


def _unique_items(_: Any, wanted: bool, instance: object, __: Any) -> Iterator[Exception]:
    """Replace the stock keyword, which compares every pair of objects."""
    if wanted and isinstance(instance, list):
        items = json.loads(json.dumps(instance), parse_float=_one_spelling)
        if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
            yield ValidationError("an item comes twice")


def _one_spelling(number: str) -> float:
    return int(value) if (value := float(number)).is_integer() else value
