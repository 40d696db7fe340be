"""Draw tool names, texts, schemas and argument values from a seed."""

import json
import random
import re
from dataclasses import dataclass
from typing import Any

from preflight_corpora import phrases

from .dimensions import KEYWORDS, Form, Value

Json = dict[str, Any]

_PLACEHOLDER = re.compile(r"%\((?P<options>[^()]*)\)|%\{(?P<braced>\w+)\}|%(?P<name>[a-z]+)")
_DEFINITIONS = ("$defs", "definitions")
_DRAFT_07 = "http://json-schema.org/draft-07/schema#"
_NUMBERS = {keyword: number for number, keyword in enumerate(KEYWORDS.values())}


@dataclass(frozen=True)
class Property:
    key: str
    schema: Json
    value: Any


def fill(template: str, owner: Value, seed: int) -> str:
    """Replace the placeholders. A named one is the same in every template of one owner."""
    rng = random.Random(f"{seed}:{owner!r}")
    word, other, model = rng.sample(phrases()["things"], 3)
    low = rng.randint(102, 897)
    middle = low + rng.randint(1, 9)
    named = {"word": word, "other": other, "low": low, "middle": middle}
    named["high"] = middle + rng.randint(1, 9)
    # The number keeps the names of one schema apart.
    named["model"] = f"{model.title()}{_NUMBERS.get(owner, '')}"

    def draw(match: re.Match[str]) -> str:
        if match["options"] is not None:
            return rng.choice(match["options"].split("|"))
        return str(named[match["braced"] or match["name"]])

    return _PLACEHOLDER.sub(draw, template)


def draw_text(form: Form, dimension: str) -> str:
    return fill(form[dimension].text, form[dimension], form.seed)


def draw_property(keyword: Value, seed: int) -> Property:
    key = fill(keyword.key or "%model", keyword, seed)
    schema, value = (
        json.loads(fill(template, keyword, seed)) for template in (keyword.schema, keyword.value)
    )
    return Property(key if keyword.key else key.lower(), schema, value)


def object_schema(form: Form, required: Json, *, all_required: bool) -> Json:
    """Return an object with these properties and the form's own, in the form's style."""
    drawn = [draw_property(keyword, form.seed) for keyword in form.keywords]
    properties = required | {entry.key: entry.schema for entry in drawn}
    required_keys = list(properties)
    for name in form["schema"].keywords:
        optional = draw_property(KEYWORDS[name], form.seed)
        properties[optional.key] = optional.schema

    root: Json = {"$schema": _DRAFT_07} if form.is_("schema", "zod") else {}
    for key, schema in properties.items():
        for section in _DEFINITIONS:
            if section in schema:
                root.setdefault(section, {}).update(schema.pop(section))
        if form.is_("schema", "pydantic") and "$ref" not in schema:
            schema["title"] = key.replace("_", " ").title()
    root |= {"type": "object", "properties": properties}
    root["required"] = list(properties) if all_required else required_keys
    if form.is_("schema", "pydantic"):
        root["title"] = "Order"
    # Pydantic leaves it out, but then a model may add keys to its answer until the token cap.
    if all_required or not form.is_("schema", "pydantic"):
        root["additionalProperties"] = False
    return root
