"""A user's patterns against a model's text, in bounded time. Python's own `re` can't be stopped."""

import time
from collections.abc import Callable, Iterator
from typing import Any

SECONDS = 1


class Matcher:
    """Raises TimeoutError once all of its matching together has taken `SECONDS`."""

    def __init__(self) -> None:
        self._left = float(SECONDS)

    def finds(self, pattern: str, text: str) -> bool:
        import regex

        compiled, began = regex.compile(pattern), time.process_time()
        found = compiled.search(text, timeout=max(self._left, 1e-3))
        self._left -= time.process_time() - began
        if self._left < 0:
            raise TimeoutError
        return found is not None

    def fits(self, schema: dict[str, Any], value: object) -> bool:
        from jsonschema import Draft202012Validator, ValidationError, validators

        def pattern(_: object, wanted: str, instance: object, __: object) -> Iterator[Exception]:
            if isinstance(instance, str) and not self.finds(wanted, instance):
                yield ValidationError(f"it does not match {wanted!r}")

        stock = Draft202012Validator.VALIDATORS
        by_name = ("patternProperties", "additionalProperties", "unevaluatedProperties")
        keywords = {name: self._with_names_matched(name, stock) for name in by_name}
        bounded = validators.extend(Draft202012Validator, keywords | {"pattern": pattern})  # type: ignore[no-untyped-call]
        # A schema that names its draft would get that draft's stock validator when it recurses.
        return bool(bounded({k: v for k, v in schema.items() if k != "$schema"}).is_valid(value))

    def _with_names_matched(self, keyword: str, stock: Any) -> Callable[..., Iterator[Exception]]:
        """The stock keyword, on a schema whose patternProperties are spelled out as properties."""

        def check(validator: Any, wanted: Any, instance: Any, schema: Any) -> Iterator[Exception]:
            patterns = schema.get("patternProperties", {})
            matched = {
                name: {"allOf": [rule for each, rule in patterns.items() if self.finds(each, name)]}
                for name in (instance if isinstance(instance, dict) else ())
            }
            named = {name: rules for name, rules in matched.items() if rules["allOf"]}
            plain = {key: rule for key, rule in schema.items() if key != "patternProperties"}
            plain["properties"] = schema.get("properties", {}) | named
            if keyword == "patternProperties":
                yield from stock["properties"](validator, named, instance, plain)
            else:
                yield from stock[keyword](validator, wanted, instance, plain)

        return check
