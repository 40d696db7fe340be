"""The texts that probes are built from."""

import json
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def phrases() -> dict[str, list[str]]:
    """The word lists of words.toml."""
    return tomllib.loads(files(__name__).joinpath("words.toml").read_text("utf-8"))


@cache
def topics() -> dict[str, dict[str, str]]:
    """The passages of retrieval.toml, each with a paraphrase and a question."""
    return tomllib.loads(files(__name__).joinpath("retrieval.toml").read_text("utf-8"))


def tool(name: str) -> dict[str, Any]:
    """A tool of tools.json, as a chat request declares it."""
    functions = json.loads(files(__name__).joinpath("tools.json").read_text("utf-8"))
    return {"type": "function", "function": {"name": name, **functions[name]}}


def forms() -> dict[str, dict[str, dict[str, Any]]]:
    """The dimensions of forms.toml, and their values."""
    return tomllib.loads(files(__name__).joinpath("forms.toml").read_text("utf-8"))


def keywords() -> dict[str, dict[str, Any]]:
    """The schema properties of keywords.toml."""
    return tomllib.loads(files(__name__).joinpath("keywords.toml").read_text("utf-8"))
