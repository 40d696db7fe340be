"""A tier's own requests and what to expect of them: one JSON object a line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ..errors import UsageError
from .fields import Settings, Size, validate
from .images import read_images_into
from .nesting import MOST_DEPTH, require_sendable
from .text import read_text

_Texts = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
_SET_BY_US = ("messages", "tools", "stream", "model")


class ExpectedCall(Settings):
    name: str
    arguments: dict[str, Any] = {}


class Expectation(Settings):
    contains: _Texts = ()
    not_contains: _Texts = ()
    regex: str | None = None
    json_schema: dict[str, Any] | None = None
    tool_call: ExpectedCall | None = None
    # The reply must make exactly these calls, with exactly these arguments.
    calls: tuple[ExpectedCall, ...] = ()

    @field_validator("regex")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @field_validator("json_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        from jsonschema import Draft202012Validator, SchemaError

        try:
            Draft202012Validator.check_schema(schema or {})
        except SchemaError as error:
            raise ValueError(f"not a JSON Schema: {error.message}") from None
        except (OverflowError, RecursionError):
            raise ValueError("the schema, or a pattern in it, is too large to check") from None
        for reference in _dangling_references(schema or {}):
            if not reference.startswith("#"):
                raise ValueError("a $ref must start with #: nothing is downloaded")
            raise ValueError(f"the $ref {reference!r} points at nothing")
        return schema

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not any(dict(self).values()):
            raise ValueError(f"give at least one of {', '.join(dict(self))}")
        return self


class Case(Settings):
    name: str
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    stream: bool = False
    request: dict[str, Any] = {}
    expect: Expectation
    repeats: Annotated[Size, Field(le=1000)] = 1
    pass_rate: float = Field(1, gt=0, le=1)

    @model_validator(mode="after")
    def _sendable(self) -> Self:
        if not all("role" in message for message in self.messages):
            raise ValueError("every message needs a role")
        for role in (str(message["role"]) for message in self.messages):
            if not re.fullmatch(r"[a-z][a-z_-]*", role):
                raise ValueError(f"the role {role!r} must be a plain lower-case word, such as user")
        if taken := [key for key in _SET_BY_US if key in self.request]:
            raise ValueError(f"{taken[0]!r} does not belong in `request`")
        return self


def _dangling_references(schema: dict[str, Any]) -> Iterator[str]:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = DRAFT202012.create_resource(schema)
    waiting, seen = [(root, Registry().resolver_with_root(root))], set()
    while waiting:
        resource, resolver = waiting.pop()
        if not isinstance(table := resource.contents, dict) or id(table) in seen:
            continue
        seen.add(id(table))
        waiting += [(part, resolver.in_subresource(part)) for part in resource.subresources()]
        for reference in (table[key] for key in ("$ref", "$dynamicRef") if key in table):
            try:
                found = resolver.lookup(reference)
            except (Unresolvable, TypeError, ValueError):
                found = None
            if found and isinstance(found.contents, dict | bool):
                waiting.append((DRAFT202012.create_resource(found.contents), found.resolver))
            else:
                yield reference


def read_cases(path: Path) -> list[Case]:
    # Only LF ends a row: splitlines() would also cut at U+2028 inside a string.
    rows = enumerate(read_text(path).split("\n"), start=1)
    cases = [_read_row(path, number, row) for number, row in rows if row.strip()]
    if not cases:
        raise UsageError(f"{path}: it holds no cases")
    return cases


def _read_row(path: Path, number: int, row: str) -> Case:
    place = f"{path}: line {number}"
    try:
        table = json.loads(row)
    except json.JSONDecodeError as error:
        hint = "; write one whole object a line, with no comments"
        hint = hint if row.strip()[:1] in "[#/" or row.strip() == "{" else ""
        raise UsageError(f"{place}: not JSON at column {error.colno}: {error.msg}{hint}") from None
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    except RecursionError:
        raise UsageError(f"{place}: it is nested more than {MOST_DEPTH} deep") from None
    if not isinstance(table, dict):
        raise UsageError(f"{place}: expected one JSON object on each line")
    if "expect" not in table and ("model" in table or "body" in table):
        raise UsageError(f"{place}: a case needs `expect`; a log of requests goes under `suites`")
    return case_in(path, f"line {number}", table)


def case_in(path: Path, line: str, row: dict[str, Any]) -> Case:
    """Validate one row of a cases file, and read the image files that it names."""
    place = f"{path}: {line}"
    try:
        require_sendable(row)
        table = {"name": line} | row
        case = validate(Case, table, lambda keys: f"{place}: {'.'.join(keys)}" if keys else place)
        read_images_into(case.messages, path.parent)
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    return case
