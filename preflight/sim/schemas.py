"""Build a value that fits a JSON Schema, as a grammar would force the model to."""

import math
import re
from typing import Any

from .exchange import Json

_DEEPEST = 8
_FORMATS = {
    "date": "2030-01-02",
    "date-time": "2030-01-02T03:04:05Z",
    "email": "a@b.example",
    "uri": "https://a.example/",
    "uuid": "0a1b2c3d-0a1b-4c2d-8e3f-0a1b2c3d4e5f",
}


def instance(schema: Json, value: str, root: Json | None = None, depth: int = 0) -> Any:
    """Return an instance of the schema, using `value` wherever the schema allows."""
    root = root or schema

    def inner(part: Json) -> Any:
        return instance(part, value, root, depth + 1) if depth < _DEEPEST else None

    if reference := schema.get("$ref"):
        _, section, name = f"{reference}//".split("/")[:3]
        return inner(root.get(section, {}).get(name, {}))
    if "const" in schema:
        return schema["const"]
    if schema.get("enum"):
        return schema["enum"][0]
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return inner(options[0])
    kind = schema.get("type")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            rest = schema.get("additionalProperties")
            properties = schema.get(
                "properties", {"answer": rest if isinstance(rest, dict) else {}}
            )
            return {name: inner(part) for name, part in properties.items()}
        case "array" if "prefixItems" in schema:
            return [*map(inner, schema["prefixItems"])]
        case "array":
            # An empty array ends a recursive schema.
            count = schema.get("minItems", int(depth < _DEEPEST // 2))
            return [inner(schema.get("items", {})) for _ in range(min(count, 100))]
        case "integer" | "number":
            return _number(schema, int(value) if value.isdecimal() else 1)
        case "boolean":
            return True
        case "null":
            return None
    if pattern := schema.get("pattern"):
        plain = pattern.strip("^$").replace("\\d", "[0-9]").replace("\\w", "[a-z]")
        plain = re.sub(r"\((\w+)[\w|]*\)", r"\1", plain).replace("\\.", ".")
        return re.sub(r"\[(.)[^\]]*\](?:\{(\d{1,2})[\d,]*\}|[+*?])?", _run_of, plain)
    value = _FORMATS.get(schema.get("format", ""), value)
    return value.ljust(min(schema.get("minLength", 0), 1000), "x")[: schema.get("maxLength")]


def _number(schema: Json, wanted: int) -> float:
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + 1)
    high = schema.get("maximum", schema.get("exclusiveMaximum", 2**63) - 1)
    number: float = min(max(wanted, low), high)
    step = schema.get("multipleOf")
    return number - number % step if step else number


def _run_of(characters: re.Match[str]) -> str:
    return characters[1] * int(characters[2] or 1)
