"""The forms that a request can take, and a small set of them that has every pair of values."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

from preflight_corpora import forms

_CANDIDATES = 6


@dataclass(frozen=True, eq=False)
class Value:
    """One row of forms.toml. That file explains the keys."""

    dimension: str
    name: str
    says: str
    same: bool = False
    apis: list[str] | None = None
    counted: bool = False
    like: str | None = None
    needs: list[dict[str, list[str]]] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    schema: dict[str, Any] = field(default_factory=dict)
    text: str = ""

    def __repr__(self) -> str:
        return f"{self.dimension}={self.name}"

    def is_in(self, api: str) -> bool:
        return self.apis is None or api in self.apis


SPACE = {
    dimension: {name: Value(dimension, name, **entry) for name, entry in values.items()}
    for dimension, values in forms().items()
}
Pair = tuple[Value, Value]


@dataclass(frozen=True)
class Form:
    """One value of each dimension."""

    values: tuple[Value, ...]

    def __getitem__(self, dimension: str) -> Value:
        return self.values[_POSITION[dimension]]

    def __str__(self) -> str:
        return spoken(self.special) or "the plain form"

    def is_(self, dimension: str, *names: str) -> bool:
        return self[dimension].name in names

    def has(self, values: Iterable[Value]) -> bool:
        return all(self[value.dimension] is value for value in values)

    def has_kinds(self, values: Iterable[Value]) -> bool:
        """Return whether the form has these values, or others of the same kinds."""
        return all(v.name in (self[v.dimension].name, self[v.dimension].like) for v in values)

    def with_(self, *values: Value) -> "Form":
        changed = {value.dimension: value for value in values}
        return Form(tuple(changed.get(value.dimension, value) for value in self.values))

    def without(self, *values: Value) -> "Form":
        return self.with_(*(PLAIN[value.dimension] for value in values))

    @property
    def special(self) -> list[Value]:
        return [value for value in self.values if value is not PLAIN[value.dimension]]

    @property
    def essential(self) -> list[Value]:
        """Return the special values, except those present only because another needs them."""
        return [value for value in self.special if not self.without(value).unmet]

    @property
    def unmet(self) -> Value | None:
        """Return a value whose requirements this form does not meet."""
        for value in self.values:
            if value.needs and not any(map(self._meets, value.needs)):
                return value
        return None

    @property
    def pairs(self) -> set[Pair]:
        return set(combinations(self.values, 2))

    def _meets(self, need: dict[str, list[str]]) -> bool:
        return all(self[dimension].name in names for dimension, names in need.items())


_POSITION = {dimension: position for position, dimension in enumerate(SPACE)}
PLAIN = Form(tuple(next(iter(values.values())) for values in SPACE.values()))


def spoken(values: Iterable[Value]) -> str:
    *first, last = [value.says for value in values] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def simplest_forms(*values: Value) -> Iterator[Form]:
    """Return the simplest forms that have these values and their requirements."""
    form = PLAIN.with_(*values)
    if not form.has(values):
        return
    if (lacking := form.unmet) is None:
        yield form
        return
    for need in lacking.needs:
        for more in product(*([SPACE[d][name] for name in names] for d, names in need.items())):
            yield from simplest_forms(*values, *more)


class Cover:
    """This generates forms until every possible pair of values has been covered."""

    def __init__(self, seed: int, api: str) -> None:
        self.refused: list[list[Value]] = []
        self._rng = random.Random(seed)
        self.offered = [
            value
            for values in SPACE.values()
            for value in values.values()
            if value.is_in(api) and not value.counted
        ]

    def forms_beside(self, asked: Iterable[Form]) -> list[Form]:
        covered = {pair for form in asked for pair in form.pairs}
        starts = {
            pair: allowed
            for pair in combinations(self.offered, 2)
            if pair not in covered and (allowed := [*filter(self.allows, simplest_forms(*pair))])
        }
        dealt = []
        while starts:
            # Pairs with many requirements are the hardest to fit in later.
            hardest = sorted(starts, key=lambda pair: -len(starts[pair][0].special))
            tried = self._rng.choices(hardest[: 8 * _CANDIDATES], k=_CANDIDATES)
            grown = [self._grown(self._rng.choice(starts[pair]), set(starts)) for pair in tried]
            dealt.append(best := max(grown, key=lambda form: len(form.pairs & starts.keys())))
            for pair in best.pairs:
                starts.pop(pair, None)
        return dealt

    def allows(self, form: Form) -> bool:
        return not form.unmet and not any(map(form.has_kinds, self.refused))

    def _grown(self, form: Form, wanted: set[Pair]) -> Form:
        """Change one value at a time, for as long as that covers more."""

        def gain(value: Value) -> int:
            others = (
                other_value
                for other_value in form.values
                if other_value.dimension != value.dimension
            )
            return sum((value, other) in wanted or (other, value) in wanted for other in others)

        for value in self._rng.sample(self.offered, len(self.offered)) * 2:
            if gain(value) > gain(form[value.dimension]) and self.allows(form.with_(value)):
                form = form.with_(value)
        return form
