"""Build a value that fits a JSON Schema, as a grammar would force the model to."""

import re
from typing import Any

from .exchange import Json

_DEEPEST = 8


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
            properties = schema.get("properties", {"answer": {}})
            return {name: inner(part) for name, part in properties.items()}
        case "array":
            return [inner(schema.get("items", {}))] * min(schema.get("minItems", 1), 100)
        case "integer" | "number":
            number = int(value) if value.isdecimal() else 1
            return min(max(number, schema.get("minimum", number)), schema.get("maximum", 2**63))
        case "boolean":
            return True
        case "null":
            return None
    if pattern := schema.get("pattern"):
        plain = pattern.strip("^$").replace("\\d", "[0-9]")
        return re.sub(r"\[(.)[^\]]*\](?:\{(\d{1,2})[\d,]*\}|[+*?])?", _run_of, plain)
    return value.ljust(min(schema.get("minLength", 0), 1000), "x")[: schema.get("maxLength")]


def _run_of(characters: re.Match[str]) -> str:
    return characters[1] * int(characters[2] or 1)
