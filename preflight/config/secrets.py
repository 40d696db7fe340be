"""Which values are secret, and how they are masked."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

MASK = "[secret]"

_SECRET_NAME = re.compile(
    r"(?:key|token|secret|passw(?:or)?d|pwd|auth|authorization|cookie|credentials?|signature)$"
    r"|secret|password",
    re.IGNORECASE,
)
# Engines that need no key are often given one of these, and masking it would mangle plain text.
_PLACEHOLDERS = {"none", "null", "empty", "dummy", "ollama", "test"}
_SHORTEST_SECRET = 4


def is_secret_name(name: str) -> bool:
    """Whether a header or config key of this name holds a secret."""
    return bool(_SECRET_NAME.search(name)) and not name.endswith(("_token_ids", "eos_token"))


def secrets_in(value: object, *, secret: bool = False) -> Iterator[str]:
    """Every string in a nested table that lies under a secret name."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from secrets_in(item, secret=secret or is_secret_name(str(name)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, secret=secret)
    elif secret and isinstance(value, str):
        yield re.sub(r"(?i)^(bearer|basic) ", "", value)


def digest(value: object) -> str:
    """Stands in for a value that may hold a secret, and still shows when it changes."""
    return "sha256:" + hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: digest(value) if isinstance(value, str) and is_secret_name(key) else value
        for key, value in settings.items()
    }


class Redactor:
    """Masks known secrets, also in the forms that JSON and URLs give them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET and secret.lower() not in _PLACEHOLDERS
            for escaped in [json.dumps(secret)[1:-1]]
            for form in (secret, escaped, escaped.replace("/", r"\/"), quote(secret, safe=""))
        }
        self._forms = sorted(forms, key=len, reverse=True)

    def __or__(self, other: "Redactor") -> "Redactor":
        both = Redactor(())
        both._forms = sorted({*self._forms, *other._forms}, key=len, reverse=True)
        return both

    def __call__(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def tree(self, value: Any) -> Any:
        """A copy of a JSON value with every string in it masked."""
        if not self._forms:
            return value
        if isinstance(value, dict):
            return {self(str(key)): self.tree(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.tree(item) for item in value]
        return self(value) if isinstance(value, str) else value
