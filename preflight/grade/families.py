"""Recognise a family of models by the way it writes calls and thoughts."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

ENGINES = {"vllm": "vLLM", "sglang": "SGLang"}
_ANY_NAME = r"(?<![\w.-])([\w.-]{1,128})"


@dataclass(frozen=True)
class Parsers:
    tools: str
    reasoning: str | None = None


@dataclass(frozen=True)
class Family:
    """One entry of families.toml. That file explains the fields."""

    name: str
    parsers: dict[str, Parsers]
    calls: str
    models: str
    thinking: str | None = None
    markers: Sequence[str] = ()
    closers: Sequence[str] = ()

    def has_call(self, text: str, tools: Sequence[str]) -> bool:
        matches = re.finditer(self.calls.replace("NAME", _ANY_NAME), text)
        return any(match.lastindex is None or match[1] in tools for match in matches)

    def has_thought(self, text: str) -> bool:
        return bool(self.thinking and re.search(self.thinking, text))

    def has_model(self, name: str) -> bool:
        return re.search(self.models, name, re.IGNORECASE) is not None

    def flags(self, engine: str, *, thinks: bool) -> str:
        parsers = self.parsers[engine]
        flags = ["--enable-auto-tool-choice"] if engine == "vllm" else []
        flags += ["--tool-call-parser", parsers.tools]
        if thinks and parsers.reasoning:
            flags += ["--reasoning-parser", parsers.reasoning]
        return " ".join(flags)


def _load() -> list[Family]:
    entries = tomllib.loads(files(__package__).joinpath("families.toml").read_text("utf-8"))
    return [
        Family(name, {engine: Parsers(**entry.pop(engine)) for engine in ENGINES}, **entry)
        for name, entry in entries.items()
    ]


FAMILIES = _load()


def parser_delimiters() -> list[str]:
    """Return the text that delimits calls, arguments and thoughts in any known family."""
    listed = (text for family in FAMILIES for text in (*family.closers, *family.markers))
    return list(dict.fromkeys(listed))
