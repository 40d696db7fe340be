"""The dimensions along which requests differ, and a form: one value of each."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from preflight import parser_delimiters
from preflight_corpora import forms, keywords

KEYWORD = "keyword"


@dataclass(frozen=True, eq=False)
class Value:
    """One entry of forms.toml or keywords.toml. Those files explain the fields."""

    dimension: str
    name: str
    description: str
    equivalent: bool = False
    apis: list[str] | None = None
    count_only: bool = False
    probed: bool = False
    triples: bool = False
    distinct: bool = False
    simpler: str | None = None
    requires: list[dict[str, list[str]]] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    text: str = ""
    keywords: list[str] = field(default_factory=list)

    key: str = ""
    schema: str = '{"type": "string"}'
    value: str = ""
    calls_only: bool = False
    unenforced: bool = False
    delimiter: bool = False

    def __repr__(self) -> str:
        return f"{self.dimension}={self.name}"

    def is_in(self, api: str) -> bool:
        return self.apis is None or api in self.apis


def _keyword(name: str, **entry: Any) -> Value:
    tasks = ["call"] if entry.get("calls_only") else ["call", "json-schema"]
    return Value(KEYWORD, name, requires=[{"task": tasks}], **entry)


DIMENSIONS = {
    dimension: {name: Value(dimension, name, **entry) for name, entry in values.items()}
    for dimension, values in forms().items()
}
KEYWORDS = {name: _keyword(name, **entry) for name, entry in keywords().items()} | {
    text: _keyword(
        text,
        description=f"{text} in an argument",
        value=json.dumps(f"a {text} b"),
        calls_only=True,
        delimiter=True,
    )
    for text in parser_delimiters()
}
_POSITIONS = {dimension: position for position, dimension in enumerate(DIMENSIONS)}


@dataclass(frozen=True)
class Form:
    """One value of each dimension, and any number of keywords for its schema."""

    values: tuple[Value, ...]
    keywords: tuple[Value, ...] = ()
    # Its names, texts and bounds are drawn from this, so they stay the same while it is minimized.
    seed: int = 0

    def __getitem__(self, dimension: str) -> Value:
        return self.values[_POSITIONS[dimension]]

    def __str__(self) -> str:
        return describe(self.non_default) or "the plain form"

    def is_(self, dimension: str, *names: str) -> bool:
        return self[dimension].name in names

    def has(self, values: Iterable[Value]) -> bool:
        return all(value in self.values or value in self.keywords for value in values)

    def has_kinds(self, values: Iterable[Value]) -> bool:
        """Return whether the form has these values, or more complex ones of the same kinds."""
        return all(
            value in self.keywords
            if value.dimension == KEYWORD
            else value.name in (self[value.dimension].name, self[value.dimension].simpler)
            for value in values
        )

    def with_(self, *values: Value) -> "Form":
        changed, added = list(self.values), list(self.keywords)
        for value in values:
            if value.dimension != KEYWORD:
                changed[_POSITIONS[value.dimension]] = value
            elif value not in added:
                added.append(value)
        return Form(tuple(changed), tuple(added), self.seed)

    def without(self, *values: Value) -> "Form":
        kept = tuple(keyword for keyword in self.keywords if keyword not in values)
        defaults = (DEFAULT_FORM[value.dimension] for value in values if value in self.values)
        return replace(self, keywords=kept).with_(*defaults)

    @property
    def non_default(self) -> list[Value]:
        changed = [value for value in self.values if value not in DEFAULT_FORM.values]
        return [*changed, *self.keywords]

    @property
    def independent(self) -> list[Value]:
        """Return the non-default values, except those present only because another needs them."""
        return [value for value in self.non_default if not self.without(value).unsatisfied]

    @property
    def distinguishing(self) -> list[Value]:
        """Return the independent values, and the task, which says where they are used."""
        independent = self.independent
        return [v for v in self.non_default if v in independent or v.dimension == "task"]

    @property
    def unsatisfied(self) -> Value | None:
        """Return a value whose requirements this form does not meet."""
        for value in (*self.values, *self.keywords):
            if value.requires and not any(map(self._meets, value.requires)):
                return value
        return None

    @property
    def has_delimiter(self) -> bool:
        return any(keyword.delimiter for keyword in self.keywords)

    def _meets(self, requirement: dict[str, list[str]]) -> bool:
        return all(self[dimension].name in names for dimension, names in requirement.items())


DEFAULT_FORM = Form(tuple(next(iter(values.values())) for values in DIMENSIONS.values()))


def describe(values: Iterable[Value]) -> str:
    *first, last = [value.description for value in values] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def minimal_forms(*values: Value) -> Iterator[Form]:
    """Yield the simplest forms that have these values and meet their requirements."""
    form = DEFAULT_FORM.with_(*values)
    if not form.has(values):
        return
    if (lacking := form.unsatisfied) is None:
        yield form
        return
    for requirement in lacking.requires:
        options = ([DIMENSIONS[key][name] for name in names] for key, names in requirement.items())
        for more in product(*options):
            yield from minimal_forms(*values, *more)
