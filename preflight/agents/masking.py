"""Replace a client's text with slots, and its names with made-up ones of the same form."""

import random
import re
from typing import Any

from ..config.secrets import is_secret_header, is_secret_name
from ..generate.parts import IMAGE_TYPES, NAME_MAPS, SCHEMA_KEYS, THOUGHT_TYPES
from ..wire import untrusted
from ..wire.request import REASONING_KEYS
from ..wire.untrusted import Json, as_dict, dumps
from .profile import EACH, slot

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d{3,}|[^\x00-\x7f]+")
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_SETTING = re.compile(r"[a-z][a-z_.-]{0,40}\d{0,8}")
# In a pattern, everything but the last group is syntax.
_IN_PATTERN = re.compile(r"\\[pPuxk]\{?\w*\}?|\\.|\[(?:\\.|[^\]\\])*\]|\(\?\w+|([^\W\d_]{2,})")
# Engines recognise such a first line of the system prompt by its name and its keys.
_HEADER_LINE = re.compile(r"x-[a-z-]{1,40}:(?: \w{1,30}=[\w.-]{0,80};){1,12}")
_LONGEST_NAME, _SHORTEST_STOP = 80, 12
# A number this large in a client's metadata is an id or a time.
_SMALLEST_PRIVATE_NUMBER = 10**6
# Templates and grammars trip on properties that are named like keywords, so these stay.
_KEYWORDS = {"type", "description", "required", "items", "default", "title", "pattern", "format"}
_KEYWORDS |= {"enum", "name", *NAME_MAPS}
_PRIVATE = re.compile(r"metadata|user|stop|prompt|(^|_)(id|key|salt|identifier|name|tags?)$")
_API_HEADERS = re.compile(r"accept|user-agent|originator|x-app|(anthropic|openai)-(beta|version)")
_TRANSPORT_HEADERS = re.compile(
    r"host|connection|keep-alive|te|upgrade|expect|via|forwarded|cache-control|x-real-ip"
    r"|(content|accept|transfer|proxy|x-forwarded|x-litellm|x-envoy|cf|sec|openai)-.*"
)
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id")
_BLOCK_TYPES = (None, "message", "text", "input_text", "output_text", "ephemeral")


class Masker:
    """One masker serves a whole profile, so that a name has the same alias wherever it stands."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._used = set[str]()
        self._rng = random.Random(0)

    def tool(self, tool: Json) -> Json:
        # The API itself names a tool that has a type of its own, such as a web search.
        is_clients = tool.get("type", "function") in ("function", "namespace", "custom")
        masked: Json = {}
        for key, value in tool.items():
            match key, value:
                case "name", str() if is_clients:
                    value = self._name(value)
                case "name", str():
                    pass
                case "function" | "custom", dict():
                    value = self.tool(value)
                case "tools", list():
                    value = [self.tool(as_dict(inner)) for inner in value]
                case _:
                    value = self.field(key, value)
            masked[key] = value
        return masked

    def field(self, key: str, value: Any, *, is_private: bool = False) -> Any:
        """Keep numbers, switches and the API's own words. Mask any other string."""
        is_private |= is_secret_name(key) or bool(_PRIVATE.search(key))
        match value:
            case dict() if key in SCHEMA_KEYS:
                return self._schema(value)
            case {"syntax": syntax, "definition": _}:
                grammar = "start: /.+/" if syntax == "lark" else ".+"
                return self.field(key, value | {"definition": None}) | {"definition": grammar}
            case dict():
                return {k: self.field(k, v, is_private=is_private) for k, v in value.items()}
            case list():
                return [self.field(key, item, is_private=is_private) for item in value]
            case int() if is_private and value >= _SMALLEST_PRIVATE_NUMBER:
                return 10 ** (len(str(value)) - 1)
            case str() if isinstance(inner := untrusted.parse(value), dict):
                return dumps(self.field(key, inner, is_private=True))
            case str() if key in ("stop", "stop_sequences"):
                # A short made-up stop string would end our own answers.
                return slot("id", max(len(value), _SHORTEST_STOP))
            case str() if key == "description" or " " in value:
                return slot("text", len(value))
            case str() if is_private or not (_SETTING.fullmatch(value) or key == "ttl"):
                return _identifier(value)
        return value

    def headers(self, headers: Json) -> dict[str, str]:
        masked = {}
        for name, value in ((name.lower(), value) for name, value in headers.items()):
            is_sendable = isinstance(value, str) and value.isascii() and value.isprintable()
            if not (is_sendable and re.fullmatch(r"[a-z\d-]+", name) and value.strip()):
                continue
            if _API_HEADERS.fullmatch(name) or name.startswith("x-stainless-"):
                masked[name] = value.strip()
            elif not (_TRANSPORT_HEADERS.fullmatch(name) or is_secret_header(name, "")):
                is_json = value.startswith("{") and untrusted.parse(value)
                own = self.field(name, value) if is_json else _identifier(value)
                is_switch = value in ("true", "false")
                masked[name] = value if is_switch else own.replace("{{text ", "{{id ")
        return masked

    def turn(self, node: Any, role: str = "") -> Any:
        """Mask a message, an item or a block, or a list of them. Return None for one to drop."""
        if isinstance(node, str):
            return _text(node, role)
        if isinstance(node, list):
            return _collapsed([part for child in node if (part := self.turn(child, role))])
        if not isinstance(node, dict):
            return None
        kind, role = node.get("type"), str(node.get("role", role))
        if kind in THOUGHT_TYPES:
            own = {key: None if value is None else slot("own") for key, value in node.items()}
            return {EACH: "thought"} | own
        if kind in IMAGE_TYPES:
            return {EACH: "image"} | self._image(node)
        if kind in ("tool_use", "function_call") or "function" in node:
            return {EACH: "call"} | self._call(node)
        if kind in ("tool_result", "function_call_output") or node.get("role") == "tool":
            return {EACH: "result"} | self._result(node)
        if role not in ("assistant", "tool") and as_dict(node.get("tool")).keys() == {
            "type",
            "name",
        }:
            # This block adds or removes a declared tool by its name.
            reference = node["tool"] | {"name": self._name(str(node["tool"]["name"]))}
            return self._keys(node, role) | {"tool": reference}
        # We can't make up a document, a sound or what a tool of the API's maker returned.
        return self._keys(node, role) if kind in _BLOCK_TYPES else None

    def _keys(self, node: Json, role: str) -> Json:
        masked: Json = {}
        for key, value in node.items():
            if value in (None, [], "") and key not in REASONING_KEYS:
                masked[key] = value
            elif key in ("content", "text", "output", "tool_calls"):
                masked[key] = self.turn(value, role)
            elif key in _CALL_IDS:
                masked[key] = slot("call_id")
            elif key in REASONING_KEYS:
                masked[key] = slot("thought")
            elif not isinstance(value, list):
                masked[key] = self.field(key, value)
        return masked

    def _call(self, node: Json) -> Json:
        slots = {"name": "tool", "arguments": "arguments", "input": "input"}
        slots["call_id" if "call_id" in node else "id"] = "call_id"
        return {
            key: slot(slots[key])
            if key in slots
            else self._call(as_dict(value))
            if key == "function"
            else self.field(key, value)
            for key, value in node.items()
            if key not in ("namespace", "index")
        }

    def _result(self, node: Json) -> Json:
        masked, key = self._keys(node, "tool"), "output" if "output" in node else "content"
        if not isinstance(parts := masked.get(key), list):
            masked[key] = slot("result")
        elif first := next((part for part in parts if "text" in part), None):
            first["text"] = slot("result")
        else:
            # The session goes on by what a result says, so an image gets words beside it.
            kind = "input_text" if key == "output" else "text"
            parts.insert(0, {"type": kind, "text": slot("result")})
        return masked | ({"name": slot("tool")} if "name" in node else {})

    def _image(self, node: Json) -> Json:
        masked = {key: self.field(key, value) for key, value in node.items() if key != "file_id"}
        if node["type"] == "image":
            source = {"type": "base64", "media_type": "image/png", "data": slot("image_data")}
            return masked | {"source": source}
        url = slot("image_url")
        is_nested = isinstance(inner := masked.get("image_url"), dict)
        return masked | {"image_url": as_dict(inner) | {"url": url} if is_nested else url}

    def _schema(self, node: Any) -> Any:
        if isinstance(node, list):
            return [*map(self._schema, node)]
        if not isinstance(node, dict):
            return self._literal(node)
        masked: Json = {}
        for key, value in node.items():
            match key, value:
                case _, dict() if key in NAME_MAPS:
                    value = {self._name(k): self._schema(v) for k, v in value.items()}
                case "patternProperties", dict():
                    value = {self._pattern(k): self._schema(v) for k, v in value.items()}
                case "description" | "$comment", str():
                    value = slot("text", len(value))
                case "pattern", str():
                    value = self._pattern(value)
                case "$ref", str():
                    value = "/".join(map(self._name, value.split("/")))
                case "type" | "format" | "$schema", _:
                    pass
                case "const" | "default" | "enum" | "examples" | "example" | "discriminator", _:
                    value = self._literal(value)
                case _:
                    value = self._schema(value)
            masked[key] = value
        return masked

    def _literal(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._name(key): self._literal(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(self._literal, value)]
        if isinstance(value, str):
            return self._name(value) if len(value) <= _LONGEST_NAME else slot("text", len(value))
        return value

    def _pattern(self, pattern: str) -> str:
        return _IN_PATTERN.sub(lambda found: self._name(found[1] or "") or found[0], pattern)

    def _name(self, name: str) -> str:
        return name if name in _KEYWORDS else _WORD.sub(lambda word: self._alias(word[0]), name)

    def _alias(self, word: str) -> str:
        """Return a made-up word of the same length and case. No two words share one."""
        if len(word) == 1 and word.isascii():
            return word
        key, length = word.lower(), len(word)
        while key not in self._aliases:
            letters = ("bdfgklmnprstvz", "aeiou")
            alias = "".join(self._rng.choice(letters[index % 2]) for index in range(length))
            if alias in self._used:
                length += self._rng.random() < 0.05  # All words of this length may be taken.
            else:
                self._aliases[key] = alias
                self._used.add(alias)
        alias = self._aliases[key]
        return alias.upper() if word.isupper() else alias.title() if word.istitle() else alias


def _identifier(value: str) -> str:
    prefix = found[0] if (found := re.match(r"(msg|fc|fco|rs|ses|call)_", value)) else ""
    rest = value.removeprefix(prefix)
    return prefix + (slot("uuid") if _UUID.fullmatch(rest) else rest and slot("id", len(rest)))


def _text(text: str, role: str) -> str:
    if role == "assistant":
        return slot("said") if text.strip() else ""
    line, newline, rest = text.partition("\n")
    if _HEADER_LINE.fullmatch(line):
        line = re.sub(r"(?<==)[^;]+", lambda value: slot("id", len(value[0])), line)
        return line + newline + (rest and slot("text", len(rest)))
    return slot("text", len(text))


def _collapsed(parts: list[Json]) -> list[Json]:
    """Keep one part of each repeated kind: the last, unless another has an image or an error."""
    kept: dict[object, Json] = {}
    for index, part in enumerate(parts):
        is_said = part.get("text") == slot("said")
        kind = part.get(EACH) or ("said" if is_said else index)
        is_special = kind == "result" and result_kind([kept.get(kind, {})]) != "result"
        if not is_special:
            kept[kind] = part
    return list(kept.values())


def result_kind(shape: list[Json]) -> str:
    written = dumps(shape)
    if f'"{EACH}":"image"' in written:
        return "image_result"
    return "failed_result" if '"is_error":true' in written else "result"
