"""A profile is the shape of what a client sends over a session, with none of its text.

It holds pieces of real bodies in which slots stand for the strings:

- `{{text N}}` is prose of N characters.
- `{{id N}}` and `{{uuid}}` are identifiers, and `{{new N}}` is one that changes with each request.
- Any other, such as `{{question}}` or `{{call_id}}`, is a value of the session.

A list item with the key `$each` is repeated for each thought, call, result or image of its turn.
"""

import re
from dataclasses import dataclass, field

from ..wire.untrusted import Json

SLOT = re.compile(r"\{\{(\w+)(?: (\d{1,8}))?\}\}")
EACH = "$each"


def slot(name: str, size: int | None = None) -> str:
    return "{{" + (name if size is None else f"{name} {size}") + "}}"


@dataclass(frozen=True)
class Profile:
    title: str
    api: str
    query: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    # The body's fields, apart from the model, the tools and the turns.
    fields: Json = field(default_factory=dict)
    tools: list[Json] = field(default_factory=list)
    # The turns before the model first speaks.
    opening: list[Json] = field(default_factory=list)
    # The shapes of later turns, by kind. The model's kinds are "calls", "calls_with_words" and
    # "answer". The client's are "user", "result", "failed_result" and "image_result".
    turns: dict[str, list[list[Json]]] = field(default_factory=dict)
    # The bodies of requests that are no part of the conversation, as for a title or a web search.
    side_requests: list[Json] = field(default_factory=list)
    uses_previous_response_id: bool = False
