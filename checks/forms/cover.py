"""Generate a small set of forms that has every required combination of values."""

import random
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, groupby, product

from .dimensions import DEFAULT_FORM, DIMENSIONS, KEYWORDS, Form, Value, minimal_forms

# Its values are in the order of their dimensions.
Combination = tuple[Value, ...]

_CANDIDATES = 2
_KEYWORDS_A_FORM, _DELIMITERS_A_FORM = 6, 10
_VALUES = [value for values in DIMENSIONS.values() for value in values.values()]
_BITS = {value: 1 << position for position, value in enumerate(_VALUES)}
_CALL, _CHOICES = DIMENSIONS["task"]["call"], DIMENSIONS["tool-choice"]
_STREAMS = [DIMENSIONS["stream"]["off"], DIMENSIONS["stream"]["on"]]


def required_combinations(values: list[Value]) -> Iterator[Combination]:
    """Yield the combinations to cover, including those that no form can have."""
    yield from combinations(values, 2)
    yield from combinations([value for value in values if value.triples], 3)
    # Parsers read a name or a text by separate code in streams, and again where a call is forced.
    parsed = [value for value in values if value.dimension in ("tool-name", "script")]
    yield from product([_CALL], parsed, [_CHOICES["left-out"], _CHOICES["required"]], _STREAMS)


class FormCover:
    """This generates forms for the combinations that have not been accepted or refused yet."""

    def __init__(self, seed: int, api: str, left_out: Collection[Value] = ()) -> None:
        self.refused: list[list[Value]] = []
        self.offered = [
            value
            for value in _VALUES
            if value.is_in(api) and not value.count_only and value not in left_out
        ]
        self._rng = random.Random(seed)
        self._keywords = self._rng.sample(list(KEYWORDS.values()), len(KEYWORDS))
        self._forced = self._rng.sample([_CHOICES["required"], _CHOICES["named"]], 2)

    def missing_forms(self, accepted: list[Form]) -> list[Form]:
        general = [form for form in accepted if not form.keywords]
        return [*self._combination_forms(general), *self._keyword_forms(accepted)]

    def allows(self, form: Form) -> bool:
        return not form.unsatisfied and not any(map(form.has_kinds, self.refused))

    def _combination_forms(self, accepted: list[Form]) -> list[Form]:
        covered = {mask for form in accepted for mask in _covered_by(form)}
        starts: dict[int, Form] = {}
        for combination in required_combinations(self.offered):
            if (mask := _mask(combination)) not in covered and (start := self._start(combination)):
                starts[mask] = start
        # Combinations with many requirements are the hardest to fit in later.
        missing = dict(sorted(starts.items(), key=lambda item: -len(item[1].non_default)))
        forms = []
        while missing:
            hardest = list(missing.values())[: 8 * _CANDIDATES]
            grown = [
                self._grow(form, missing) for form in self._rng.choices(hardest, k=_CANDIDATES)
            ]
            best = max(grown, key=lambda form: len(_covered_by(form) & missing.keys()))
            for mask in _covered_by(best):
                missing.pop(mask, None)
            forms.append(replace(best, seed=self._rng.getrandbits(32)))
        return forms

    def _start(self, combination: Combination) -> Form | None:
        forms = (form for form in minimal_forms(*combination) if self.allows(form))
        return next((form for form in forms if set(form.values) <= set(self.offered)), None)

    def _grow(self, form: Form, missing: Collection[int]) -> Form:
        """Change one dimension at a time, to the value that covers the most."""
        for dimension in self._rng.sample(list(DIMENSIONS), len(DIMENSIONS)) * 2:
            others = [value for value in form.values if value.dimension != dimension]
            singles, groups = [_BITS[value] for value in others], _groups(others)
            gains = {
                value: sum(_BITS[value] | mask in missing for mask in singles)
                + sum(_BITS[_kind(value)] | mask in missing for mask in groups)
                for value in DIMENSIONS[dimension].values()
                if value in self.offered
            }
            for value in sorted(gains, key=gains.__getitem__, reverse=True):
                if gains[value] <= gains[form[dimension]]:
                    break
                if self.allows(form.with_(value)):
                    form = form.with_(value)
                    break
        return form

    def _keyword_forms(self, accepted: list[Form]) -> Iterator[Form]:
        """Send each keyword in a call, chosen and forced, in both modes, and in a response format.

        These forms are otherwise plain, so that what a keyword breaks hides no other fault.
        """
        call = DEFAULT_FORM.with_(_CALL, DIMENSIONS["tools"]["one"])
        contexts = [call.with_(stream) for stream in _STREAMS]
        contexts += [call.with_(*pair) for pair in zip(self._forced, _STREAMS, strict=True)]
        contexts.append(DEFAULT_FORM.with_(DIMENSIONS["task"]["json-schema"]))
        # With one seed, the contexts declare the same tools, which a prefix cache then holds.
        seed = self._rng.getrandbits(32)
        for context in contexts:
            sent = {k for form in accepted if form.values == context.values for k in form.keywords}
            is_chosen = context.is_("tool-choice", "left-out")
            wanted = [
                keyword
                for keyword in self._keywords
                if keyword not in sent
                and self.allows(context.with_(keyword))
                and (is_chosen or not keyword.delimiter)
            ]
            for bundle in _bundles(wanted, is_call=context.is_("task", "call")):
                yield replace(context, keywords=bundle, seed=seed)


def _bundles(keywords: list[Value], *, is_call: bool) -> Iterator[tuple[Value, ...]]:
    """Keep the keywords that can only warn apart from those that can fail."""

    def only_warns(keyword: Value) -> bool:
        return keyword.delimiter if is_call else keyword.unenforced

    for _, alike in groupby(sorted(keywords, key=only_warns), only_warns):
        group = list(alike)
        size = _DELIMITERS_A_FORM if group[0].delimiter else _KEYWORDS_A_FORM
        for start in range(0, len(group), size):
            yield tuple(group[start : start + size])


def _mask(values: Iterable[Value]) -> int:
    """Return a set of values as bits, since the search looks up millions of such sets."""
    return sum(_BITS[value] for value in set(values))


def _kind(value: Value) -> Value:
    """Return the value that this one counts as in a combination of more than two."""
    if value.simpler is None or value.triples or value.distinct:
        return value
    return DIMENSIONS[value.dimension][value.simpler]


def _groups(values: Iterable[Value]) -> list[int]:
    """Return the sets of two or three values that one more could make a larger combination."""
    kinds = {value.dimension: _kind(value) for value in values}
    bits = [_BITS[kind] for kind in kinds.values() if kind.triples]
    masks = [first | second for first, second in combinations(bits, 2)]
    for parsed in ("tool-name", "script"):
        four = [kinds[key] for key in ("task", parsed, "tool-choice", "stream") if key in kinds]
        if len(four) == 3:
            masks.append(_mask(four))
    return masks


def _covered_by(form: Form) -> set[int]:
    masks = {_BITS[first] | _BITS[second] for first, second in combinations(form.values, 2)}
    for value in form.values:
        others = (other for other in form.values if other is not value)
        masks.update(_BITS[_kind(value)] | mask for mask in _groups(others))
    return masks
