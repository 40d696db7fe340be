"""A diff of two router configs that is safe to show and to keep."""

import contextlib
import re
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path

from ..config.routes import UnparsedError, parse
from ..config.secrets import MASK, Redactor, is_secret_name, secrets_in

_ASSIGNMENT = re.compile(
    r"""([\w.-]+)["']?[ \t]*[:=][ \t]*(?=("[^"\n]*"|'[^'\n]*'|[^\s&,}\]][^\n,}]*))"""
)
_DIRECTIVE = re.compile(r"(?m)^[ \t]*(?:\w+[ \t]+)?([\w-]+)[ \t]+(?![:=])(\S.*?);?$")
_ANYWHERE = re.compile(
    r"://[^/\s@]*?([^/\s:@]+)@|(?i:bearer|basic) ([\w.~+/=-]{6,})|\b((?:sk|hf|pk)[-_][\w-]{6,})"
)
_NAMES_A_VARIABLE = re.compile(r"os\.environ/\w+|\$\{?\w+\}?|[|>][+-]?")


def mask_for(path: Path, *texts: str) -> Redactor:
    """Masks every secret that the files hold, wherever it turns up."""
    found = {secret for text in texts for secret in _secrets(path, text)}
    lines = {line.strip() for secret in found for line in secret.splitlines()}
    return Redactor(line for line in lines if not _NAMES_A_VARIABLE.fullmatch(line))


def masked_diff(live: Path, old: str, candidate: Path, new: str) -> str:
    # Lines are compared before they are masked, so that a changed key shows as a changed line.
    lines = unified_diff(old.splitlines(), new.splitlines(), str(live), str(candidate), lineterm="")
    mask = mask_for(live, old, new)
    return "\n".join(_mask_short_values(mask(line)) for line in lines)


def _secrets(path: Path, text: str) -> Iterator[str]:
    with contextlib.suppress(UnparsedError, RecursionError):
        tables = parse(path, text)
        yield from secrets_in(tables)
        if isinstance(tables, dict):
            yield from secrets_in(tables.get("environment_variables"), secret=True)
    # The text too: comments hold old keys, and the format may be one that we don't parse.
    for name, value in [*_ASSIGNMENT.findall(text), *_DIRECTIVE.findall(text)]:
        if is_secret_name(name):
            yield value.partition(" #")[0].strip("\"'; ")
    yield from ("".join(groups) for groups in _ANYWHERE.findall(text))


def _mask_short_values(line: str) -> str:
    """Those that are too short to be masked wherever they occur."""
    for name, value in _ASSIGNMENT.findall(line):
        if is_secret_name(name) and 0 < len(value.strip("\"' ")) < 4 and value[0] not in "|>[{":
            line = re.sub(rf"({re.escape(name)}\W+?){re.escape(value)}", rf"\1{MASK}", line)
    return line
