"""The removable parts of a request in its API's own form, and the search for those that matter.

A request here is `{"body": ..., "headers": ..., "query": ...}`. Nothing is converted to chat's
fields, so a part that only one API or one client has can be named.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Any

from ..wire.request import REASONING_KEYS
from ..wire.untrusted import Json, as_dict, as_dicts, dumps, excerpt
from .json_paths import JsonPath, walk
from .search import groups, shrink

# An edit returns a value's replacement, or GONE.
Edit = Callable[[Any], Any]
GONE = object()

TOOLS, SYSTEM, HISTORY, STREAMING = "tools", "a system prompt", "earlier turns", "streaming"
THOUGHT = "a thinking block in the history"
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
THOUGHT_TYPES = ("thinking", "redacted_thinking", "reasoning")
IMAGE_TYPES = ("image", "image_url", "input_image")
TEXT_TYPES = ("text", "input_text", "output_text")
SCHEMA_KEYS = ("parameters", "input_schema", "schema")
# The keys under these are the user's names, not schema keywords.
NAME_MAPS = ("properties", "$defs", "definitions")
SYSTEM_ROLES = ("system", "developer")

_LONG_TEXT = 400
_STRUCTURE = ("model", "messages", "input", "system", "instructions", "tools", "stream", *CAPS)
_NEEDED_KEYS = {
    *("type", "role", "content", "text", "name", "description", "function", "tools", "output"),
    *("tool_calls", "tool_call_id", "tool_use_id", "call_id", "arguments", "input", *SCHEMA_KEYS),
}


def items_key(body: Json) -> str:
    return "messages" if "messages" in body else "input"


def is_the_models(item: Json) -> bool:
    kind = str(item.get("type"))
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def round_starts(items: list[Json]) -> list[int]:
    """Return the index at which each of the model's turns begins."""
    own = [False, *map(is_the_models, items)]
    return [index for index in range(len(items)) if own[index + 1] and not own[index]]


class Parts:
    """Each part has a name that follows the word "with", and the edits that take it out."""

    def __init__(self, request: Json) -> None:
        self._request = request
        self._edits = defaultdict[str, dict[JsonPath, Edit]](dict)
        body = request["body"]
        self._add_items(items_key(body), as_dicts(body.get(items_key(body))))
        self._add_tools(as_dicts(body.get("tools")))
        self._add_fields(body)
        for header in request.get("headers", ()):
            self.add(f"the header {header}", ("headers", header))
        if query := request.get("query"):
            self.add(f"?{query} in the URL", ("query",))

    @property
    def names(self) -> list[str]:
        return list(self._edits)

    def add(self, name: str, path: JsonPath, edit: Edit = lambda _: GONE) -> None:
        self._edits[name][path] = edit

    def without(self, names: Collection[str]) -> Json:
        edits = defaultdict[JsonPath, list[Edit]](list)
        for name in (name for name in self._edits if name in names):
            for path, edit in self._edits[name].items():
                edits[path].append(edit)
        touched = {path[:depth] for path in edits for depth in range(len(path) + 1)}

        def rebuild(node: Any, path: JsonPath) -> Any:
            if path not in touched:
                return node
            if isinstance(node, dict):
                pairs = ((key, rebuild(value, (*path, key))) for key, value in node.items())
                node = {key: value for key, value in pairs if value is not GONE}
            elif isinstance(node, list):
                values = (rebuild(value, (*path, index)) for index, value in enumerate(node))
                node = [value for value in values if value is not GONE]
            for edit in edits[path]:
                node = node if node is GONE else edit(node)
            return node

        return dict(rebuild(self._request, ()))

    async def needed(
        self, still_fails: Callable[[Json], Awaitable[bool]], most_requests: int
    ) -> list[str] | None:
        """Name the parts of the smallest request that fails, or None if the search ran out.

        If each of several parts is enough by itself, one name lists them with "or".
        """
        outcomes = {dumps(self._request): True}
        # Size goes first, since every later request is cheap without it.
        sizes = frozenset(name for name in self._edits if name.startswith(("a long", "long")))

        def steps(gone: frozenset[str]) -> Iterator[tuple[frozenset[str], frozenset[str]]]:
            left = [name for name in self._edits if name not in gone]
            for group in (sizes - gone, *groups(left)):
                if group and len(outcomes) <= most_requests:
                    yield (fewer := gone.union(group)), fewer

        async def fails(gone: frozenset[str]) -> bool:
            request = self.without(gone)
            if (key := dumps(request)) not in outcomes:
                outcomes[key] = await still_fails(request)
            return outcomes[key]

        async def search(gone: frozenset[str]) -> list[str] | None:
            gone = await shrink(gone, steps, fails)
            return None if len(outcomes) > most_requests else self._left(gone)

        found = await search(frozenset())
        if found is None or len(found) != 1:
            return found
        while await fails(gone := sizes.union(found)):
            if len(more := await search(gone) or []) != 1:
                break
            found += more
        return [" or ".join(found)]

    def _left(self, gone: frozenset[str]) -> list[str]:
        left = [name for name in self._edits if name not in gone]
        for name in left[::-1]:
            # "Tools" adds nothing to "several tools", since the second goes with the first.
            alone = self.without({*gone, name})
            if any(other != name and self.without({*gone, name, other}) == alone for other in left):
                left.remove(name)
        return left

    def _add_fields(self, body: Json) -> None:
        for key, value in body.items():
            if key in ("system", "instructions"):
                self.add(SYSTEM, ("body", key))
                self._add_content(("body", key), value, "system")
            if key in _STRUCTURE:
                continue
            self.add(f"the field `{key}`", ("body", key))
            for inner in as_dict(value):
                if inner != "type" and len(value) > 1:
                    self.add(f"the field `{key}.{inner}`", ("body", key, inner))
        if body.get("stream"):
            self.add(STREAMING, ("body", "stream"), lambda _: False)
            self.add(STREAMING, ("body", "stream_options"))

    def _add_tools(self, tools: list[Json]) -> None:
        for index, tool in enumerate(tools):
            place, kind = ("body", "tools", index), tool.get("type", "function")
            if kind != "function":
                self.add(f"a tool of type `{excerpt(str(kind), 40)}`", place)
            elif index:
                self.add("several tools", place)
            for path, value in walk(tool, place):
                key, is_in_schema = path[-1], any(step in SCHEMA_KEYS for step in path[:-1])
                if isinstance(key, int) or path[-2] in NAME_MAPS:
                    continue
                if key == "description" and isinstance(value, str):
                    self.add("long tool descriptions", path, lambda text: text[:80])
                elif is_in_schema and key not in ("type", "required", "items", *NAME_MAPS):
                    self.add(f"`{key}` in a tool's schema", path)
                elif not is_in_schema and key not in _NEEDED_KEYS:
                    self.add(f"`{key}` in a tool", path)
        for key in ("tools", "tool_choice", "parallel_tool_calls") if tools else ():
            self.add(TOOLS, ("body", key))

    def _add_items(self, key: str, items: list[Json]) -> None:
        starts = round_starts(items) or [len(items)]
        for index, item in enumerate(items):
            place, role = ("body", key, index), item.get("role") or "tool"
            if starts[0] <= index < starts[-1]:
                self.add("a long history", place)
            if index >= starts[0]:
                self.add(HISTORY, place)
            if role in SYSTEM_ROLES:
                is_late = any(other.get("role") not in SYSTEM_ROLES for other in items[:index])
                later = (
                    f"a `{role}` turn after the user's" if is_late else "a second system message"
                )
                self.add(later if index else SYSTEM, place)
            if role == "developer":
                self.add("the role `developer`", (*place, "role"), lambda _: "system")
            self._add_content(place, item, role)

    def _add_content(self, place: JsonPath, node: Any, role: str) -> None:
        kind = as_dict(node).get("type")
        if kind in THOUGHT_TYPES or place[-1] in REASONING_KEYS:
            self.add(THOUGHT, place)
        elif kind in IMAGE_TYPES:
            self.add("an image", place)
        elif "tool" in as_dict(node):
            self.add(f"a block of type `{excerpt(str(kind), 40)}`", place)
        elif isinstance(node, str) and len(node) > _LONG_TEXT:
            what = {"tool": "tool result", **dict.fromkeys(SYSTEM_ROLES, "system prompt")}
            # A question stands at the end of its text.
            self.add(f"a long {what.get(role, 'message')}", place, lambda t: t[-_LONG_TEXT:])
        elif isinstance(node, list):
            if role != "assistant" and all(as_dict(p).get("type") in TEXT_TYPES for p in node):
                self.add("text as a list of parts", place, _joined)
            for index, child in enumerate(node):
                self._add_content((*place, index), child, role)
        elif isinstance(node, dict):
            is_call_id = kind in ("tool_use", "function")
            for key, child in node.items():
                if key in ("content", "output", "text", "tool_calls", *REASONING_KEYS):
                    self._add_content(
                        (*place, key), child, "tool" if kind == "tool_result" else role
                    )
                elif key not in _NEEDED_KEYS and not (key == "id" and is_call_id):
                    self.add(f"`{key}` in a message", (*place, key))


def _joined(parts: list[Json]) -> str:
    return "\n".join(str(part.get("text")) for part in parts)
