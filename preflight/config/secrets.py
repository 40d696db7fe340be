"""Which values are secret, and how they are masked."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from html.entities import html5
from itertools import product
from typing import Any

from ..errors import UsageError
from .echoes import Echoes

MASK = "[secret]"

_SECRET_NAME = re.compile(
    r"(?:keys?|token|secret|passw(?:or)?d|pwd|auth|authorization|cookie|credentials?|signature"
    r"|(?<![a-z])(?:pass|pw|pin|sig|jwt|dsn|(?:auth|access|api)_tokens))(?:[_-]?(?:\d+|id|old|new))?$"
    r"|secret|password|passphrase|webhook|api[_-]?key",
    re.IGNORECASE,
)
_KEY_LIKE = re.compile(
    r"(?i:bearer|basic) |(?:sk|hf|pk)[-_]\w|(?=\D*\d)(?=[^a-zA-Z]*[a-zA-Z])\S{16}"
)
# Engines that need no key are often given one of these, and masking it would mangle plain text.
PLACEHOLDERS = {"none", "null", "empty", "dummy", "ollama", "test"}
_SHORTEST_SECRET = 4
# A longer secret is looked for in pieces, which keeps each pattern small.
_PIECE = 256
_ESCAPE_STARTS = [("&#", "d"), *product(("%", "&#x", "\\u00", "\\x"), "xX")]


def is_secret_name(name: str) -> bool:
    """Return whether a header or config key of this name is known to hold a secret."""
    is_a_token_setting = name.endswith(("_token_ids", "_token_id", "eos_token", "per_token"))
    return bool(_SECRET_NAME.search(name)) and not is_a_token_setting


def is_secret_header(name: str, value: str) -> bool:
    """Judge a header by its value too, since gateways name their headers freely."""
    is_plain = name.lower() in ("host", "accept", "content-type", "user-agent", "referer", "origin")
    return is_secret_name(name) or (not is_plain and bool(_KEY_LIKE.match(value)))


def secrets_in(value: object, *, secret: bool = False) -> Iterator[str]:
    """Yield every string in a nested table that lies under a secret name."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from secrets_in(item, secret=secret or is_secret_name(str(name)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, secret=secret)
    elif secret and isinstance(value, str):
        yield re.sub(r"(?i)^(bearer|basic) ", "", value)


def secret_in_variable(setting: str, variable: str) -> str:
    """Read a secret from the environment. People paste the secret itself in place of its name."""
    if not re.fullmatch(r"[A-Za-z_]\w*", variable):
        raise UsageError(f"`{setting}`: expected the name of an environment variable")
    if not (secret := os.environ.get(variable, "").strip()):
        name = variable if variable.isupper() else "that it names"
        raise UsageError(f"`{setting}`: the environment variable {name} is not set")
    return secret


def digest(value: object) -> str:
    """Return a hash that hides a possible secret, and still shows when the value changes."""
    return "sha256:" + hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: digest(value) if isinstance(value, str) and is_secret_name(key) else value
        for key, value in settings.items()
    }


class Redactor:
    """Masks known secrets, whole or in part, also as JSON, URLs and HTML escape them."""

    def __init__(self, secrets: Iterable[str], keys: Iterable[str] = ()) -> None:
        """Any long part of one of `keys` is masked. Of other secrets, a random-looking part is."""
        self._keys = _pieces(keys)
        self._secrets = sorted(_pieces(secrets) | self._keys, key=len, reverse=True)
        self._echoes = [Echoes(secret, is_key=secret in self._keys) for secret in self._secrets]

    def __or__(self, other: "Redactor") -> "Redactor":
        return Redactor([*self._secrets, *other._secrets], self._keys | other._keys)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
            for landmark, pattern in _disguises(secret):
                if landmark in text:
                    text = re.sub(pattern, MASK, text)
        for echoes in self._echoes:
            text = echoes.replace(text, MASK)
        return text

    def tree(self, value: Any) -> Any:
        """Return a copy of a JSON value with every string in it masked."""
        if not self._secrets:
            return value
        if isinstance(value, dict):
            return {self(str(key)): self.tree(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.tree(item) for item in value]
        return self(value) if isinstance(value, str) else value


def _pieces(secrets: Iterable[str]) -> set[str]:
    return {
        secret[max(0, min(start, len(secret) - _PIECE)) :][:_PIECE]
        for secret in secrets
        if len(secret) >= _SHORTEST_SECRET and secret.lower() not in PLACEHOLDERS
        for start in range(0, len(secret), _PIECE)
    }


@cache
def _disguises(secret: str) -> list[tuple[str, str]]:
    """Return patterns for the secret's escaped forms, each with a text that any match contains."""
    parts = re.split(r"([^A-Za-z0-9])", secret)
    usual = "".join(_escapes(part) if index % 2 else part for index, part in enumerate(parts))
    # Few encoders escape letters and digits too, and those that do escape them all.
    thorough, first = "".join(map(_escapes, secret)), ord(secret[0])
    starts = {f"{mark}{first:{kind}}" for mark, kind in _ESCAPE_STARTS}
    return [(max(parts[::2], key=len), usual), *((start, thorough) for start in starts)]


@cache
def _escapes(char: str) -> str:
    """Return a pattern for one character, plain or escaped up to twice."""
    code = ord(char)
    names = [name for name, value in html5.items() if value == char and name.endswith(";")]
    entities = "|".join([f"#0*{code};", f"#x0*{code:x};", *names])
    units = char.encode("utf-16-be", "replace").hex(" ", 2).split()
    escaped = [
        "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace")),
        rf"(?:&|\\{{1,16}}u0026)(?:amp;)?(?:{entities})",
        "".join(rf"\\{{1,16}}u{unit}" for unit in units),
        rf"\\{{1,16}}x{code:02x}",
    ]
    # A form's decoder turns a plus into a space, and its encoder does the reverse.
    plain = "[+ ]" if char in "+ " else re.escape(char)
    return rf"(?:(?i:{'|'.join(escaped)})|\\{{0,15}}{plain})"
