"""Named ways to simplify a request without removing its question or the facts that answer it.

They edit the request in chat's fields, and the protocol converts the result to the API's body.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ..config.cases import Expectation
from ..generate.json_paths import at, walk, with_value, without
from ..generate.parts import NAME_MAPS, Parts
from ..generate.search import groups
from ..grade.rule import PLANTED_NUMBER
from ..wire.protocols import PROTOCOLS
from ..wire.request import Request, Turn
from ..wire.untrusted import Json, as_dict, as_dicts, dumps
from .grading import Probe

T = TypeVar("T")

LONG_PROMPT = "with a long prompt"
_SENTENCE = re.compile(r"(?s).{1,240}?(?:[.!?]\s+|\n+|\Z)|.{1,240}\s|.{1,240}")
_SHORT_TEXT = 400
_INPUT_LISTS = ("input", "documents")
# These fields are never removed as optional parameters.
STRUCTURE: set[str] = {
    *("model", "stream", "stream_options", "messages", "tools", "query", *_INPUT_LISTS),
    *("max_tokens", "max_completion_tokens"),
}
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_ANNOTATIONS = ("description", "title", "default", "examples", "$schema")
_CONSTRAINTS = (
    *("strict", "additionalProperties", "pattern", "format", "enum", "const", "minimum"),
    *("maximum", "minLength", "maxLength", "minItems", "maxItems", "anyOf", "oneOf", "allOf"),
)


@dataclass(frozen=True)
class Reduction:
    # If the reduced request works, this completes the sentence "It fails only ...".
    condition: str
    probe: Probe
    # This is False for a request that is sent only to learn what the failure depends on.
    is_simpler: bool = True


class Reducer:
    def __init__(self, probe: Probe, *, by_answer: bool, is_a_case: bool, is_refused: bool) -> None:
        """`by_answer` means that the only fault is a wrong answer, which any cut might cause."""
        self._probe, self._by_answer, self._is_refused = probe, by_answer, is_refused
        # In a user's own case, the answer may depend on any sentence.
        self._keeps_context = by_answer and is_a_case
        self._wants_json = bool(probe.expected and probe.expected.json_schema is not None)
        self._protocol = PROTOCOLS[probe.api]
        self._request = request = self._protocol.request(probe.body)
        self._fields = request.fields
        self._texts = [
            (path, text)
            for path, text in walk(request.messages, ("messages",))
            if isinstance(text, str) and path[-1] in ("content", "text")
        ]
        asked = (index for index, turn in enumerate(request.turns) if turn.role == "user")
        self._question = max(asked, default=None)
        self._needed = self._needed_values()

    def reductions(self) -> Iterator[Reduction]:
        """Yield the reductions, starting with those that may save the most."""
        if (rewritten := self._with(self._fields)) != self._probe:
            # Test the conversion alone first, so that its effect is not blamed on a reduction.
            yield Reduction("with its body written in this way", rewritten)
            if self._is_refused:
                parts = Parts({"body": self._probe.body})
                for name in parts.names:
                    body = parts.without([name])["body"]
                    yield Reduction(f"with {name}", replace(self._probe, body=body, expected=None))
            return
        if not self._protocol.generates:
            yield from (*self._fewer_inputs(), *self._fewer_fields())
            return
        kinds = [self._fewer_tools, self._fewer_fields, self._plainer_spellings, self._schemas]
        # An answer that the prompt does not spell out may depend on any part of it.
        if not self._by_answer or self._prompt_holds_answer():
            kinds = [self._fewer_turns, self._shorter_texts, *kinds]
        for reduction in (reduction for kind in kinds for reduction in kind()):
            probe, sent = reduction.probe, dumps(reduction.probe.body)
            is_renamed = probe.expected != self._probe.expected
            if probe != self._probe and (is_renamed or all(_is_in(sent, v) for v in self._needed)):
                yield reduction
        if self._is_refused:
            yield from self._without_the_task()

    def _with(self, fields: Json) -> Probe:
        return replace(self._probe, body=self._protocol.body(Request(fields)))

    def _without(self, keys: Sequence[str]) -> Probe:
        return self._with({key: value for key, value in self._fields.items() if key not in keys})

    def _without_fields(self, keys: Sequence[str]) -> Reduction:
        """The condition names the fields as the API's own body does."""
        probe = self._without(keys)
        changed = [key for key, value in self._probe.body.items() if probe.body.get(key) != value]
        return Reduction(f"with {' or '.join(changed or keys)}", probe)

    def _needed_values(self) -> list[str]:
        """Return the parts of the expected answer that the request holds, or planted numbers."""
        if (expected := self._probe.expected) is None:
            return PLANTED_NUMBER.findall(" ".join(text for _, text in self._texts))[-12:]
        calls = filter(None, [expected.tool_call, *expected.calls])
        wanted = [*_values(expected), *(key for call in calls for key in call.arguments)]
        sent = dumps(self._probe.body)
        return [value for value in wanted if _is_in(sent, value)]

    def _holds_needed(self, text: str) -> bool:
        return any(value in text or _is_in(text, value) for value in self._needed)

    def _prompt_holds_answer(self) -> bool:
        expected = self._probe.expected
        if expected is None or expected.regex or expected.not_contains:
            return False
        return set(_values(expected)) <= set(self._needed)

    def _fewer_inputs(self) -> Iterator[Reduction]:
        for key in (key for key in _INPUT_LISTS if isinstance(self._fields.get(key), list)):
            paths = [(key, index) for index in range(len(self._fields[key]))]
            for group in (group for group in groups(paths) if len(group) < len(paths)):
                fewer = without(self._fields, *group)
                yield Reduction("with all of these inputs", self._with(fewer))

    def _fewer_turns(self) -> Iterator[Reduction]:
        if self._keeps_context:
            return
        turns = self._request.turns
        spare = [
            index
            for index, message in enumerate(self._request.messages[:-1])
            if index != self._question
            and not (self._by_answer and self._holds_needed(dumps(message)))
        ]
        # A call goes together with its result, and chat templates need the roles to alternate.
        pairs = [spare[start : start + 2] for start in range(len(spare) - 1)]
        for group in [*groups(spare), *pairs]:
            kept = [turn for index, turn in enumerate(turns) if index not in group]
            calls = {call.id for turn in kept for call in turn.calls}
            if calls == {turn.call_id for turn in kept if turn.call_id}:
                kinds = {_kind_of(turns[index]) for index in group}
                what = kinds.pop() if len(kinds) == 1 else "earlier turns"
                fewer = without(self._fields, *(("messages", index) for index in group))
                yield Reduction(f"with {what}", self._with(fewer))

    def _shorter_texts(self) -> Iterator[Reduction]:
        for path, text in sorted(self._texts, key=lambda found: -len(found[1])):
            is_question, is_long = path[1] == self._question, len(text) > _SHORT_TEXT
            if not is_long and (is_question or self._by_answer):
                continue
            sentences = _SENTENCE.findall(text)
            kept = {0, *(i for i, sentence in enumerate(sentences) if self._holds_needed(sentence))}
            if is_question:
                kept |= _question_in(text, sentences)
            for gone in map(set, _ends([i for i in range(len(sentences)) if i not in kept])):
                shorter = "".join(part for i, part in enumerate(sentences) if i not in gone)
                probe = self._with(with_value(self._fields, path, shorter))
                yield Reduction(LONG_PROMPT if is_long else "with all of its text", probe)

    def _fewer_tools(self) -> Iterator[Reduction]:
        names, rest = self._request.tool_names, dumps(self._fields | {"tools": None})
        spare = [i for i, name in enumerate(names) if name not in self._needed and name not in rest]
        for group in groups(spare):
            if len(group) == len(names):
                yield Reduction("with tools", self._without(_TOOL_FIELDS))
            else:
                what = f"the tool {names[group[0]]}" if len(group) == 1 else "several tools"
                fewer = without(self._fields, *(("tools", index) for index in group))
                yield Reduction(f"with {what}", self._with(fewer))

    def _fewer_fields(self) -> Iterator[Reduction]:
        def is_spare(key: str, value: object) -> bool:
            if key in STRUCTURE or (key, value) == ("temperature", 0):
                return False
            if key == "response_format" and self._wants_json:
                return False
            # An engine's own field may be what forces the answer.
            may_force = key in ("tool_choice", "stop") or isinstance(value, dict | list)
            return not (self._by_answer and may_force) or value == "auto"

        spare = [key for key, value in self._fields.items() if is_spare(key, value)]
        return map(self._without_fields, groups(spare))

    def _plainer_spellings(self) -> Iterator[Reduction]:
        request, stream = self._request, self._request.stream
        options = None if stream else {"include_usage": True}
        other = self._with(
            request.with_fields({"stream": not stream, "stream_options": options}).fields
        )
        yield Reduction("when streamed" if stream else "when not streamed", other, stream)
        for index, message in enumerate(request.messages):
            texts = [part.get("text") for part in as_dicts(message.get("content"))]
            if texts and all(isinstance(text, str) for text in texts):
                joined = "\n".join(map(str, texts))
                plain = with_value(self._fields, ("messages", index, "content"), joined)
                yield Reduction("with content as a list of parts", self._with(plain))
            if message.get("role") == "developer":
                plain = with_value(self._fields, ("messages", index, "role"), "system")
                yield Reduction("with the role developer", self._with(plain))
        for name in request.tool_names:
            for what, plain_name in _plainer_names(name):
                if plain_name not in request.tool_names:
                    yield Reduction(f"with {what}", _renamed(self._probe, name, plain_name))

    def _schemas(self) -> Iterator[Reduction]:
        if self._keeps_context:
            return
        # If the schema decides whether the answer is right, only its annotations may go.
        is_free = not (self._by_answer or self._wants_json)
        nodes = [
            (path, value)
            for key in ("tools", "response_format")
            for path, value in walk(self._fields.get(key), (key,))
            if len(path) > 2 and path[-2] not in NAME_MAPS
        ]
        for keyword in _ANNOTATIONS + _CONSTRAINTS if is_free else _ANNOTATIONS:
            if found := [path for path, _ in nodes if path[-1] == keyword]:
                plain = without(self._fields, *found)
                yield Reduction(f"with {keyword!r} in a schema", self._with(plain))
        for path, value in (node for node in nodes if is_free and node[0][-1] == "properties"):
            for group in groups([name for name in as_dict(value) if name not in self._needed]):
                fewer = without(self._fields, *((*path, name) for name in group))
                if isinstance((schema := at(fewer, path[:-1])).get("required"), list):
                    schema["required"] = [name for name in schema["required"] if name not in group]
                yield Reduction(f"with the property {' or '.join(group[:3])}", self._with(fewer))

    def _without_the_task(self) -> Iterator[Reduction]:
        """A refused request has no answer to keep right, so its tools or format can be removed."""
        for key, reduction in {
            "tools": Reduction("with tools", self._without(_TOOL_FIELDS)),
            "response_format": self._without_fields(["response_format"]),
        }.items():
            if self._fields.get(key):
                yield Reduction(reduction.condition, replace(reduction.probe, expected=None), False)


def _ends(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield all the items, then the last and the first half, quarter and so on."""
    for size in dict.fromkeys(-(-len(items) // parts) for parts in (1, 2, 4, 8, 16) if items):
        yield items[-size:]
        yield items[:size]


def _values(expected: Expectation) -> list[str]:
    calls = [*filter(None, [expected.tool_call, *expected.calls])]
    leaves = (value for call in calls for _, value in walk(call.arguments))
    plain = (v for v in leaves if isinstance(v, str | int | float) and not isinstance(v, bool))
    return [*expected.contains, *(call.name for call in calls), *map(str, plain)]


def _is_in(sent: str, value: str) -> bool:
    """Return whether a JSON text holds the value, directly or inside an embedded JSON string."""
    once = dumps(value)[1:-1]
    return once in sent or dumps(once)[1:-1] in sent


def _question_in(text: str, sentences: list[str]) -> set[int]:
    """Return the indexes of the sentences that end the text or have a question mark."""
    start, offset, kept = max(text.rstrip().rfind("\n\n") + 2, len(text) - _SHORT_TEXT), 0, set()
    for index, sentence in enumerate(sentences):
        offset += len(sentence)
        if offset > start or "?" in sentence:
            kept.add(index)
    return kept


def _kind_of(turn: Turn) -> str:
    if turn.calls or turn.role == "tool":
        return "an earlier tool call"
    return f"a {turn.role} message" if turn.role in ("system", "developer") else "earlier turns"


def _plainer_names(name: str) -> Iterator[tuple[str, str]]:
    for mark, spoken in {"-": "a hyphen", ".": "a dot", "__": "two underscores"}.items():
        if mark in name:
            yield f"{spoken} in the tool's name", name.replace(mark, "_")
    if name != name.lower():
        yield "a capital in the tool's name", name.lower()
    if len(name) > 32:
        yield "a long name for the tool", name[-24:].lstrip("_-.0123456789")


def _renamed(probe: Probe, old: str, new: str) -> Probe:
    """Rename a tool in its definition, the prompt, earlier calls and the expectation."""
    whole = re.compile(rf"(?<![\w-]){re.escape(old)}(?![\w-])")

    def rename(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: rename(item) for key, item in value.items()}
        if isinstance(value, list):
            return [rename(item) for item in value]
        return whole.sub(lambda _: new, value) if isinstance(value, str) else value

    expected = probe.expected and Expectation(
        **rename(json.loads(probe.expected.model_dump_json()))
    )
    return replace(probe, body=rename(probe.body), expected=expected)
