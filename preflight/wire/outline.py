"""Where a request's body keeps its turns, texts, tools and schemas, in any API's words."""

import copy
from collections.abc import Iterator
from typing import Any

from .untrusted import Json, as_dict, as_dicts

# The keys and indexes that lead to a value.
Place = tuple[str | int, ...]

CONVERSATION = ("messages", "input")
FORMAT = ("response_format", "text", "output_config")
_BESIDE_TURNS = ("instructions", "system", "prompt")
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TEXTS = ("content", "text", "output", "input", "instructions", "system", "prompt")


def at(body: Any, place: Place) -> Any:
    for step in place:
        body = body[step]
    return body


def with_value(body: Json, place: Place, value: object) -> Json:
    changed = copy.deepcopy(body)
    at(changed, place[:-1])[place[-1]] = value
    return changed


def without(body: Json, *places: Place) -> Json:
    changed = copy.deepcopy(body)
    for place in sorted(places, reverse=True):
        del at(changed, place[:-1])[place[-1]]
    return changed


def walk(value: object, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    yield place, value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*place, step))


def turns(body: Json) -> list[tuple[Place, Json]]:
    listed = ((key, body[key]) for key in CONVERSATION if isinstance(body.get(key), list))
    return [((key, i), as_dict(turn)) for key, items in listed for i, turn in enumerate(items)]


def texts(body: Json) -> list[tuple[Place, str]]:
    """All prose that is said to the model, outside its tools."""
    spoken = {key: body[key] for key in (*CONVERSATION, *_BESIDE_TURNS) if key in body}
    return [(p, text) for p, text in walk(spoken) if isinstance(text, str) and p[-1] in _TEXTS]


def question(body: Json) -> Place:
    """The user's last turn."""
    said = [place for place, turn in turns(body) if turn.get("role") == "user"]
    said = [place for place in said if not _only_results(at(body, place))] or said
    return said[-1] if said else ("prompt" if "prompt" in body else "input",)


def call_ids(turn: Json) -> tuple[set[str], set[str]]:
    """Of the calls that a turn makes, and of those whose results it holds."""
    made = [*as_dicts(turn.get("tool_calls")), *_blocks(turn, "tool_use")]
    calls = {str(each.get("id")) for each in made}
    results = {str(each.get("tool_use_id")) for each in _blocks(turn, "tool_result")}
    if call_id := turn.get("tool_call_id") or turn.get("call_id"):
        (calls if turn.get("type") == "function_call" else results).add(str(call_id))
    return calls, results


def _blocks(turn: Json, kind: str) -> list[Json]:
    return [each for each in as_dicts(turn.get("content")) if each.get("type") == kind]


def _only_results(turn: Json) -> bool:
    return bool(_blocks(turn, "tool_result")) and not _blocks(turn, "text")


def tools(body: Json) -> list[tuple[Place, str]]:
    """With their names."""
    named = (as_dict(tool.get("function")) or tool for tool in as_dicts(body.get("tools")))
    return [(("tools", index), str(tool.get("name"))) for index, tool in enumerate(named)]


def text_parts(body: Json) -> list[tuple[Place, str]]:
    """Content that is a list of nothing but text, with the string that says the same."""
    found = []
    for place, turn in turns(body):
        parts = [part.get("text") for part in as_dicts(turn.get("content"))]
        if parts and all(isinstance(part, str) for part in parts):
            found.append(((*place, "content"), "\n".join(map(str, parts))))
    return found


def streamed(body: Json, api: str, stream: bool) -> Json:
    changed = {key: value for key, value in body.items() if key != "stream_options"}
    if stream and api in ("chat", "completions"):
        changed["stream_options"] = {"include_usage": True}
    return changed | {"stream": stream}
