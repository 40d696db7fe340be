"""A file of NAME=value lines, as Docker Compose and a shell read it."""

import re
from pathlib import Path

from ..errors import UsageError
from .text import read_text

_ENTRY = re.compile(
    r"""(?:export[ \t]+)?(?P<name>[A-Za-z_][\w.-]*)[ \t]*
    (?:=[ \t]*(?:"(?P<double>(?:\\.|[^"\\])*)"|'(?P<single>[^']*)'|(?P<bare>(?!["' \t])[^\n]*)))?
    [ \t]*(?:\#[^\n]*)?(?:\n|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_BLANK = re.compile(r"(?:\s+|#[^\n]*)*")
_REFERENCE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}")
_LARGEST = 1024 * 1024


def read_env_file(path: Path, environment: dict[str, str]) -> dict[str, str]:
    """`environment`, with the file's variables over it. Errors quote none of the file."""
    text, variables, at = read_text(path), dict(environment), 0
    if len(text) > _LARGEST:
        raise UsageError(f"{path} is over 1 MiB")
    while (at := _past_blanks(text, at)) < len(text):
        if (entry := _ENTRY.match(text, at)) is None:
            line = text.count("\n", 0, at) + 1
            raise UsageError(f"{path}: line {line} is not NAME=value")
        at, value = entry.end(), entry["double"]
        if entry["bare"] is not None:
            value = re.split(r"[ \t]#", entry["bare"], maxsplit=1)[0].strip()
        if value is not None:
            value = _REFERENCE.sub(lambda ref: variables.get(ref[1]) or ref[2] or "", value)
            variables[entry["name"]] = value[:_LARGEST]
        elif entry["single"] is not None:
            variables[entry["name"]] = entry["single"]
    return variables


def _past_blanks(text: str, at: int) -> int:
    return blank.end() if (blank := _BLANK.match(text, at)) else at
