"""Named ways to make a request simpler. None takes away the question, or what answers it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ..config.cases import Expectation
from ..prompts.plant import PLANTED_NUMBER
from ..wire import outline
from ..wire.outline import Place
from ..wire.protocols import PROTOCOLS
from ..wire.untrusted import Json, as_dict, dumps
from .grading import Probe

T = TypeVar("T")

_SENTENCE = re.compile(r"(?s).{1,240}?(?:[.!?]\s+|\n+|\Z)|.{1,240}\s|.{1,240}")
_SHORT_TEXT = 400
_LISTS = ("input", "documents")
STRUCTURE = {
    *("model", "stream", "stream_options", "tools", "prompt", "query"),
    *(*_LISTS, *outline.CONVERSATION, *outline.CAPS),
}
_DEMANDS = {"tool_choice", "system", "instructions", *outline.FORMAT}
_ANNOTATIONS = ("description", "title", "default", "examples", "$schema")
_KEYWORDS = (
    *("strict", "additionalProperties", "pattern", "format", "enum", "const", "minimum"),
    *("maximum", "minLength", "maxLength", "minItems", "maxItems", "anyOf", "oneOf", "allOf"),
)
_NAMES_ITS_KEYS = ("properties", "$defs", "definitions")
_MARKS = {"-": "a hyphen", ".": "a dot"}


@dataclass(frozen=True)
class Reduction:
    # Ends "it fails only ...", where the reduced request works.
    condition: str
    probe: Probe
    # False for a request that is only tried to learn what matters.
    is_simpler: bool = True


@dataclass(frozen=True)
class Reducer:
    """`by_answer`: a wrong answer is the only sign, and taking anything away may cause one."""

    by_answer: bool
    # A user wrote it, so any sentence may be what the answer needs.
    is_a_case: bool
    # No reply came, so none has to be right.
    is_refused: bool

    def reductions(self, probe: Probe) -> Iterator[Reduction]:
        """Those that may save most come first."""
        if not PROTOCOLS[probe.api].generates:
            yield from (*_fewer_inputs(probe), *self._fields(probe))
            return
        needed = _needed(probe)
        # An answer that the prompt does not spell out may rest on any part of it.
        if not self.by_answer or self._answer_is_in_sight(probe):
            prose = [*self._turns(probe, needed), *self._texts(probe, needed)]
        else:
            prose = []
        for each in (
            *prose,
            *self._tools(probe, needed),
            *self._fields(probe),
            *self._spellings(probe),
            *self._schemas(probe, needed),
        ):
            sent = dumps(each.probe.body)
            if each.probe.expected != probe.expected or all(_is_in(sent, v) for v in needed):
                yield each
        if self.is_refused:
            yield from self._without_the_task(probe)

    def _answer_is_in_sight(self, probe: Probe) -> bool:
        expected, sent = probe.expected, dumps(probe.body)
        if expected is None or expected.regex or expected.not_contains:
            return False
        return all(_is_in(sent, value) for value in _values(expected))

    def _turns(self, probe: Probe, needed: list[str]) -> Iterator[Reduction]:
        turns, question = outline.turns(probe.body), outline.question(probe.body)
        spare = [
            (place, turn)
            for place, turn in turns[:-1]
            if place != question and not (self.by_answer and _holds(dumps(turn), needed))
        ]
        for group in () if self.by_answer and self.is_a_case else _groups(spare, pairs=True):
            body = outline.without(probe.body, *(place for place, _ in group))
            if not _has_orphan(body):
                kinds = {_kind_of(turn) for _, turn in group}
                what = kinds.pop() if len(kinds) == 1 else "earlier turns"
                yield Reduction(f"with {what}", replace(probe, body=body))

    def _texts(self, probe: Probe, needed: list[str]) -> Iterator[Reduction]:
        question = outline.question(probe.body)
        for place, text in sorted(outline.texts(probe.body), key=lambda each: -len(each[1])):
            asks = place[: len(question)] == question
            if len(text) <= _SHORT_TEXT and (asks or self.by_answer):
                continue
            sentences = _SENTENCE.findall(text)
            kept = {0, *(i for i, each in enumerate(sentences) if _holds(each, needed))}
            if asks:
                kept |= _question_in(text, sentences)
            spare = [index for index in range(len(sentences)) if index not in kept]
            for group in _ends(spare):
                gone = set(group)
                shorter = "".join(each for i, each in enumerate(sentences) if i not in gone)
                body = outline.with_value(probe.body, place, shorter)
                what = "a long prompt" if len(text) > _SHORT_TEXT else "all of its text"
                yield Reduction(f"with {what}", replace(probe, body=body))

    def _tools(self, probe: Probe, needed: list[str]) -> Iterator[Reduction]:
        tools = outline.tools(probe.body)
        rest = dumps({key: value for key, value in probe.body.items() if key != "tools"})
        spare = [place for place, name in tools if name not in needed and name not in rest]
        for group in _groups(spare):
            if len(group) < len(tools):
                body = outline.without(probe.body, *group)
                named = f"the tool {dict(tools)[group[0]]}" if len(group) == 1 else "several tools"
                yield Reduction(f"with {named}", replace(probe, body=body))
            else:
                yield Reduction("with tools", replace(probe, body=_without_tools(probe.body)))

    def _fields(self, probe: Probe) -> Iterator[Reduction]:
        body = probe.body
        wants_json = probe.expected is not None and probe.expected.json_schema is not None

        def is_spare(key: str) -> bool:
            if key in STRUCTURE or (key, body[key]) == ("temperature", 0):
                return False
            if key in outline.FORMAT and wants_json:
                return False
            # An engine's own field may be what forces the answer.
            may_force = key in _DEMANDS or key == "stop" or isinstance(body[key], dict | list)
            return not (self.by_answer and may_force) or body[key] == "auto"

        for group in _groups([key for key in body if is_spare(key)]):
            fewer = outline.without(body, *((key,) for key in group))
            yield Reduction(f"with {' or '.join(group)}", replace(probe, body=fewer))

    def _spellings(self, probe: Probe) -> Iterator[Reduction]:
        body, stream = probe.body, bool(probe.body.get("stream"))
        other = replace(probe, body=outline.streamed(body, probe.api, not stream))
        yield Reduction("when streamed" if stream else "when not streamed", other, stream)
        for place, text in outline.text_parts(body):
            plain = outline.with_value(body, place, text)
            yield Reduction("with content as a list of parts", replace(probe, body=plain))
        for place, turn in outline.turns(body):
            if turn.get("role") == "developer":
                plain = outline.with_value(body, (*place, "role"), "system")
                yield Reduction("with the role developer", replace(probe, body=plain))
        names = [name for _, name in outline.tools(body)]
        for name in names:
            for what, plain_name in _plainer_names(name):
                if plain_name not in names:
                    yield Reduction(f"with {what}", _renamed(probe, name, plain_name))

    def _schemas(self, probe: Probe, needed: list[str]) -> Iterator[Reduction]:
        body = probe.body
        # A format that is expected back has to stay as it is, but for its annotations.
        is_free = not self.by_answer and not (probe.expected and probe.expected.json_schema)
        held = {key: body[key] for key in ("tools", *outline.FORMAT) if key in body}
        places = [
            (place, value)
            for place, value in outline.walk(held)
            if len(place) > 2 and place[-2] not in _NAMES_ITS_KEYS
        ]
        keywords = [*_ANNOTATIONS, *(_KEYWORDS if is_free else ())]
        for keyword in () if self.by_answer and self.is_a_case else keywords:
            found = [place for place, _ in places if place[-1] == keyword]
            outermost = [p for p in found if not any(p[: len(o)] == o != p for o in found)]
            if outermost:
                plain = replace(probe, body=outline.without(body, *outermost))
                yield Reduction(f"with {keyword!r} in a schema", plain)
        for place, value in places if is_free else ():
            if place[-1] == "properties":
                spare = [name for name in as_dict(value) if name not in needed]
                for group in _groups(spare):
                    plain = replace(probe, body=_without_properties(body, place, group))
                    yield Reduction(f"with the property {' or '.join(group[:3])}", plain)

    def _without_the_task(self, probe: Probe) -> Iterator[Reduction]:
        ungraded = replace(probe, expected=None)
        if probe.body.get("tools"):
            yield Reduction("with tools", replace(ungraded, body=_without_tools(probe.body)), False)
        for key in (key for key in outline.FORMAT if key in probe.body):
            body = outline.without(probe.body, (key,))
            yield Reduction(f"with {key}", replace(ungraded, body=body), False)


def _fewer_inputs(probe: Probe) -> Iterator[Reduction]:
    """Of embeddings or rerank."""
    for key in (key for key in _LISTS if isinstance(probe.body.get(key), list)):
        places = [(key, index) for index in range(len(probe.body[key]))]
        for group in (each for each in _groups(places) if len(each) < len(places)):
            fewer = outline.without(probe.body, *group)
            yield Reduction("with all of these inputs", replace(probe, body=fewer))


def _ends(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """All, then the last and the first half, quarter and so on: a long text has too many parts."""
    for size in dict.fromkeys(-(-len(items) // parts) for parts in (1, 2, 4, 8, 16) if items):
        yield items[-size:]
        yield items[:size]


def _groups(items: Sequence[T], pairs: bool = False) -> Iterator[Sequence[T]]:
    """All, then halves, and so on down to each by itself."""
    parts = 1
    while items:
        size = -(-len(items) // parts)
        yield from (items[start : start + size] for start in range(0, len(items), size))
        if size == 1:
            break
        parts *= 2
    # A call goes with its result, and templates want turns to alternate.
    if pairs:
        yield from (items[start : start + 2] for start in range(len(items) - 1))


def _values(expected: Expectation) -> list[str]:
    calls = [*filter(None, [expected.tool_call]), *expected.calls]
    leaves = (value for call in calls for _, value in outline.walk(call.arguments))
    plain = (v for v in leaves if isinstance(v, str | int | float) and not isinstance(v, bool))
    return [*expected.contains, *(call.name for call in calls), *map(str, plain)]


def _needed(probe: Probe) -> list[str]:
    """What the request holds of the expected answer; with no expectation, any planted number."""
    sent, expected = dumps(probe.body), probe.expected
    if expected is None:
        said = " ".join(text for _, text in outline.texts(probe.body))
        return PLANTED_NUMBER.findall(said)[-12:]
    calls = [*filter(None, [expected.tool_call]), *expected.calls]
    wanted = [*_values(expected), *(key for call in calls for key in call.arguments)]
    return [value for value in wanted if _is_in(sent, value)]


def _is_in(sent: str, value: str) -> bool:
    """As text, or within JSON that the text holds."""
    once = dumps(value)[1:-1]
    return once in sent or dumps(once)[1:-1] in sent


def _holds(text: str, needed: list[str]) -> bool:
    return any(value in text or _is_in(text, value) for value in needed)


def _question_in(text: str, sentences: list[str]) -> set[int]:
    """The last paragraph, or the end of a long one; and whatever else asks."""
    start, offset, kept = max(text.rstrip().rfind("\n\n") + 2, len(text) - _SHORT_TEXT), 0, set()
    for index, sentence in enumerate(sentences):
        offset += len(sentence)
        if offset > start or "?" in sentence:
            kept.add(index)
    return kept


def _kind_of(turn: Json) -> str:
    role = str(turn.get("role", "tool"))
    if role == "tool" or any(outline.call_ids(turn)):
        return "an earlier tool call"
    return f"a {role} message" if role in ("system", "developer") else "earlier turns"


def _has_orphan(body: Json) -> bool:
    """A call without its result, or a result without its call."""
    calls, results = set[str](), set[str]()
    for _, turn in outline.turns(body):
        made, answered = outline.call_ids(turn)
        calls, results = calls | made, results | answered
    return calls != results


def _without_tools(body: Json) -> Json:
    return {
        k: v for k, v in body.items() if k not in ("tools", "tool_choice", "parallel_tool_calls")
    }


def _without_properties(body: Json, place: Place, names: Sequence[str]) -> Json:
    fewer = outline.without(body, *((*place, name) for name in names))
    schema = outline.at(fewer, place[:-1])
    if isinstance(schema.get("required"), list):
        schema["required"] = [name for name in schema["required"] if name not in names]
    return fewer


def _plainer_names(name: str) -> Iterator[tuple[str, str]]:
    for mark, spoken in _MARKS.items():
        if mark in name:
            yield f"{spoken} in the tool's name", name.replace(mark, "_")
    if name != name.lower():
        yield "a capital in the tool's name", name.lower()
    if "__" in name:
        yield "two underscores in the tool's name", name.replace("__", "_")
    if len(name) > 32:
        yield "a long name for the tool", name[-24:].lstrip("_-.0123456789")


def _renamed(probe: Probe, old: str, new: str) -> Probe:
    """Wherever it stands: in the tools, the prompt, earlier calls and the expectation."""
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
