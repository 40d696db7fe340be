"""Fill a profile's slots with our own content, to write each request of a session."""

import base64
import io
import uuid
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..generate.parts import SCHEMA_KEYS
from ..wire.request import ToolCall
from ..wire.untrusted import Json, as_dict, dumps
from .profile import EACH, SLOT, Profile
from .script import TOOL, TOOL_DESCRIPTION, Script, tool_schema

IMAGES, PARALLEL_CALLS = "images", "parallel calls"
_ABSENT = object()
_SHORTEST_WITH_A_CODE, _SHORTEST_TEXT = 200, 24
# A thought is of no use to the serve without these, so every client sends them back.
_SEALS = ("type", "signature", "data", "encrypted_content")


@dataclass(frozen=True)
class Scale:
    """How much of a profile's preamble is sent, where the window can't hold all of it."""

    descriptions: float = 1
    texts: float = 1
    tools: int | None = None


@dataclass
class Said:
    """A turn of the model. Its thinking is in chat's form, and in its own API's."""

    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    reasoning: str = ""
    thoughts: list[Json] = field(default_factory=list)


class Conversation:
    def __init__(self, profile: Profile, script: Script, scale: Scale) -> None:
        self.profile = profile
        # These features are left out, because the serve does not have them.
        self.lacks = set[str]()
        self._script, self._scale = script, scale
        self._key = "input" if profile.api == "responses" else "messages"
        self._headers = self._fill(profile.headers, {})
        self._tools = self._write_tools()
        self._fields = self._fill(profile.fields, {"place": "the system prompt"})
        # Each turn is written once, for good. It may have a second form that lacks one feature.
        self._turns: list[tuple[list[Json], dict[str, list[Json]]]] = []

    @property
    def optional_features(self) -> list[str]:
        """Return the features in use that a healthy serve may lack, the newest first."""
        used = (feature for _, forms in reversed(self._turns) for feature in forms)
        return [feature for feature in dict.fromkeys(used) if feature not in self.lacks]

    def begin(self, question: str) -> None:
        items, plain = [], []
        for index, item in enumerate(self.profile.opening):
            place = f"message {index + 1} ({item.get('role')})"
            values = {"question": question, "place": place, "image": [image_values()]}
            items += self._fill([item], values)
            plain.append(_without_images(items[-1]))
        self._turns = [(items, {} if plain == items else {IMAGES: plain})]

    def add_question(self, said: Said, question: str) -> None:
        self._turns.append((self._said(said) + self._shape("user", {"question": question}), {}))

    def add_results(self, said: Said, results: list[str], kind: str, *, is_own: bool) -> None:
        """`is_own` says that the model itself made all of these calls at once."""
        kind = kind if kind in self.profile.turns else "result"
        forms = {}
        if kind == "image_result":
            forms[IMAGES] = self._round(said, results, "result")
        if len(results) > 1 and not is_own:
            alone = [Said("", [call], said.reasoning, said.thoughts) for call in said.calls]
            rounds = (self._round(one, [r], kind) for one, r in zip(alone, results, strict=True))
            forms[PARALLEL_CALLS] = [item for items in rounds for item in items]
        self._turns.append((self._round(said, results, kind), forms))

    def request(self) -> Json:
        turns = [
            next((forms[feature] for feature in forms if feature in self.lacks), usual)
            for usual, forms in self._turns
        ]
        turns[:1] = map(self._renewed, turns[:1])
        items = [_aged(item) for turn in turns[:-1] for item in turn] + turns[-1]
        body = self._renewed(self._fields) | {self._key: items}
        return self._with_body(body | ({"tools": self._tools} if self._tools else {}))

    def side_requests(self, question: str) -> list[Json]:
        bodies = self._fill(self.profile.side_requests, {"question": question})
        return [self._with_body(self._renewed(body)) for body in bodies]

    def _with_body(self, body: Json) -> Json:
        return {"body": body, "headers": self._renewed(self._headers), "query": self.profile.query}

    def _write_tools(self) -> list[Json]:
        """Return our tool, in the form of the client's first function, and then the client's."""
        tools = self.profile.tools
        if not tools:
            return []
        if self._scale.tools is not None:
            smallest = sorted(tools, key=lambda tool: len(dumps(tool)))[: self._scale.tools]
            tools = [tool for tool in tools if tool in smallest]
        like = next(filter(_is_function, self.profile.tools), None)
        if like is None:
            like = {"type": "function", "function": {}} if self.profile.api == "chat" else {}
            like |= {"type": "function"} if self.profile.api == "responses" else {}
        inner = like.get("function", like)
        key = "input_schema" if self.profile.api == "messages" else "parameters"
        schema = tool_schema(as_dict(inner.get(key)))
        own = {name: inner[name] for name in ("type", "strict") if name in inner}
        own |= {"name": TOOL, "description": TOOL_DESCRIPTION, key: schema}
        ours = {"type": "function", "function": own} if "function" in like else own
        return [ours, *self._fill(tools, {"share": self._scale.descriptions})]

    def _round(self, said: Said, results: list[str], kind: str) -> list[Json]:
        pairs = zip(said.calls, results, strict=True)
        answered = [{"call_id": call.id, "result": result} for call, result in pairs]
        return self._said(said) + self._shape(
            kind, {"results": answered, "image": [image_values()]}
        )

    def _said(self, said: Said) -> list[Json]:
        has_words = said.text and "calls_with_words" in self.profile.turns
        kind = "answer" if not said.calls else "calls_with_words" if has_words else "calls"
        calls = [
            {"call_id": call.id, "arguments": call.raw_arguments, "input": call.arguments}
            for call in said.calls
        ]
        values = {"said": said.text, "call": calls, "thought": said.reasoning or _ABSENT}
        return self._shape(kind, values | {"thoughts": [{"own": own} for own in said.thoughts]})

    def _shape(self, kind: str, values: Json) -> list[Json]:
        shapes = self.profile.turns[kind]
        return list(self._fill(shapes[len(self._turns) % len(shapes)], values))

    def _fill(self, node: Any, values: Json) -> Any:
        if isinstance(node, list):
            return [
                self._fill(child, values | own) for child in node for own in _repeats(child, values)
            ]
        if isinstance(node, dict) and node.get(EACH) == "thought":
            own = {key: value for key, value in values["own"].items() if key in (*node, *_SEALS)}
            return {key: None for key, value in node.items() if value is None} | own
        if isinstance(node, dict):
            pairs = ((key, self._fill(value, values)) for key, value in node.items())
            return {key: value for key, value in pairs if key != EACH and value is not _ABSENT}
        if not isinstance(node, str):
            return node
        if (whole := SLOT.fullmatch(node)) and whole[1] in values:
            return values[whole[1]]
        return SLOT.sub(lambda found: self._value(found[1], int(found[2] or 0), values), node)

    def _value(self, name: str, size: int, values: Json) -> str:
        if name == "text":
            scaled = round(size * values.get("share", self._scale.texts))
            text = self._script.prose(max(scaled, min(size, _SHORTEST_TEXT)))
            if size < _SHORTEST_WITH_A_CODE or "place" not in values:
                return text
            code = f"{self._script.code('opening', values['place'])} "
            return code + text[len(code) :]
        if name == "uuid":
            return str(uuid.UUID(int=self._script.rng.getrandbits(128), version=4))
        if name == "new":
            return f"{{{{new {size}}}}}"
        return TOOL if name == "tool" else self._identifier(size)

    def _identifier(self, size: int) -> str:
        return "".join(self._script.rng.choices("0123456789abcdef", k=size))

    def _renewed(self, node: Any) -> Any:
        """Give each value that changes with every request a new one."""
        if isinstance(node, list):
            return [*map(self._renewed, node)]
        if isinstance(node, dict):
            return {key: self._renewed(value) for key, value in node.items()}
        if isinstance(node, str):
            return SLOT.sub(lambda found: self._identifier(int(found[2] or 0)), node)
        return node


def _is_function(tool: Json) -> bool:
    inner = as_dict(tool.get("function")) or tool
    return any(key in inner for key in SCHEMA_KEYS)


def _repeats(node: object, values: Json) -> list[Json]:
    kind = as_dict(node).get(EACH)
    plural = {"thought": "thoughts", "result": "results"}
    return list(values.get(plural.get(kind, kind), [])) if isinstance(kind, str) else [{}]


def _without_images(item: Json) -> Json:
    if not isinstance(parts := item.get("content"), list):
        return item
    return item | {"content": [part for part in parts if "text" in part] or "See above."}


def _aged(item: Json) -> Json:
    """Clients put `cache_control` on their newest turn only, and a text needs a block for it."""
    parts = item.get("content")
    if not (isinstance(parts, list) and any("cache_control" in part for part in parts)):
        return item
    parts = [{key: part[key] for key in part if key != "cache_control"} for part in parts]
    is_one_text = len(parts) == 1 and parts[0].keys() == {"type", "text"}
    return item | {"content": parts[0]["text"] if is_one_text else parts}


@cache
def image_values() -> Json:
    from PIL import Image

    Image.new("RGB", (64, 64), "teal").save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    return {"image_data": data, "image_url": f"data:image/png;base64,{data}"}
