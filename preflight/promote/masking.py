"""Which words of a router's config may be shown. Any list of secrets' names would be short, so
this one lists what is harmless, and all else is masked."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..config.secrets import MASK, Redactor, is_secret_name
from ..config.urls import shown
from ..routers.files import UnparsedError, parse

_WORD = re.compile(r"""[^\s,;=#"'\[\]{}]+""")
_MASKS_IN_A_ROW = re.compile(r"\0[^\w\n\0]*(?=\0)")
# Words that say nothing, wherever they stand.
_PLAIN = re.compile(
    r"(?i:true|false|null|none|yes|no|on|off)|[-:~|>+<.]{1,3}|os\.environ/\w+|\$[A-Z_]+"
)
_ADDRESS = re.compile(r"(?:https?://)?(?:localhost|\d{1,3}(?:\.\d{1,3}){3}):\d{1,5}(?:/v1)?/?")
_PART = r"(?:[a-z]{1,20}(?:[A-Z][a-z]{2,20}){0,3}|[A-Z][a-z]{1,20}|[A-Z]{1,20})\d?|\d{1,2}"
_SETTING_NAME = re.compile(rf"(?!(?:sk|hf|pk)[-_])(?:{_PART})(?:[_.-](?:{_PART})){{0,9}}")
_ASSIGNED = re.compile(r"""[\s#-]{0,80}(?:export )?["']?([\w.-]{1,80})["']? ?[:=](?!=|$)""")

_NAMES = {
    *("model_name", "model", "base_model", "custom_llm_provider", "api_version", "mode", "include"),
    *("routing_strategy", "credential_name", "litellm_credential_name", "type", "policy", "tags"),
    *("callbacks", "success_callback", "failure_callback", "reasoning_effort", "log_level"),
}
_NAMES |= {"access_groups", "aws_region_name", "region_name", "vertex_location", "redis_host"}
_DIRECTIVE = re.compile(r"[ \t]{0,80}([a-z_]{2,40})[ \t]([^#]{0,200})[;{]\s{0,80}")
_PLAIN_DIRECTIVE = re.compile(
    r"listen|location|upstream|server|server_name|\w+_(timeout|buffering|size)"
)
_URLS = {"api_base", "base_url", "worker_urls"}
_QUANTITIES = {
    *("timeout", "retries", "rpm", "tpm", "weight", "order", "priority", "port", "ttl"),
    *("temperature", "top", "cost", "budget", "fails", "cooldown", "interval", "requests", "limit"),
    *("max", "min", "num", "workers", "penalty"),
}
# Under these even a name like `model` is the user's own, and may hold anything.
_OPAQUE = {"environment_variables", "headers", "extra_headers", "default_headers", "env"}
_SHORTEST_UNNAMED_SECRET = 8


class Masking:
    def __init__(self, texts: Iterable[tuple[Path, str]]) -> None:
        self._shown: dict[str, str] = {}
        self._secrets: set[str] = set()
        self._words: set[str] = set()
        for path, text in texts:
            self._learn(path, text)
        for secret in self._secrets:
            self._shown.pop(secret, None)

    def line(self, line: str) -> str:
        masked = _WORD.sub(lambda word: self._word(word[0]), line.replace("\0", ""))
        return _MASKS_IN_A_ROW.sub("", masked).replace("\0", MASK)

    def redactor(self) -> Redactor:
        """Return a redactor for text that may quote the config, such as a reload's output."""
        unnamed = (
            word
            for word in self._words
            if len(word) >= _SHORTEST_UNNAMED_SECRET
            and self._word(word) == "\0"
            and not (word.isalpha() and word[1:].islower())
        )
        return Redactor([*self._secrets, *unnamed])

    def _word(self, word: str) -> str:
        bare = word.removesuffix(":") or word
        # YAML reads 0.000001 and 1e-06 as one number.
        if re.fullmatch(r"\d{1,9}\.\d{1,20}(e-?\d\d?)?", bare) and str(float(bare)) in self._shown:
            return word
        if bare in self._shown:
            return self._shown[bare] + word[len(bare) :]
        is_plain = _PLAIN.fullmatch(bare) or _ADDRESS.fullmatch(bare)
        return word if is_plain and bare not in self._secrets else "\0"

    def _learn(self, path: Path, text: str) -> None:
        self._words.update(_WORD.findall(text))
        tables = None
        with contextlib.suppress(UnparsedError):
            tables = parse(path, text)
        for keys, value, is_key in _scalars(tables if isinstance(tables, dict) else {}):
            if is_key:
                self._learn_key(keys, value)
            else:
                self._learn_value(keys, value)
        # Comments and formats that we don't parse have settings too, whose names say what changed.
        for line in text.split("\n"):
            is_read = isinstance(tables, dict) and not line.lstrip().startswith("#")
            if not is_read and (match := _ASSIGNED.match(line)) and is_secret_name(match[1]):
                self._learn_key((), match[1])
                self._learn_value((match[1],), line[match.end() :].strip(" \"';"))
            elif not isinstance(tables, dict) and (match := _DIRECTIVE.fullmatch(line)):
                self._learn_directive(match[1], match[2].strip())

    def _learn_directive(self, name: str, value: str) -> None:
        """Learn what may be shown of an nginx directive."""
        self._learn_key((), name)
        if name == "proxy_pass":
            self._learn_value(("base_url",), value)
        elif _PLAIN_DIRECTIVE.fullmatch(name):
            # A long path can be a secret in itself.
            words = (
                word for word in _WORD.findall(value) if all(len(p) < 16 for p in word.split("/"))
            )
            self._shown.update((word, word) for word in words)

    def _learn_key(self, above: tuple[str, ...], key: str) -> None:
        # A table of keys may have the keys themselves as its names.
        under_a_secret = above and is_secret_name(above[-1]) and not is_secret_name(key)
        if _SETTING_NAME.fullmatch(key) and (not under_a_secret or key in _NAMES | _URLS):
            self._shown[key] = key
            # As TOML spells the same place.
            for dotted in (".".join([*above[start:], key]) for start in range(len(above))):
                if _SETTING_NAME.fullmatch(dotted):
                    self._shown[dotted] = dotted

    def _learn_value(self, keys: tuple[str, ...], value: str) -> None:
        name, words = keys[-1], _WORD.findall(value)
        if value.startswith("os.environ/") and name not in _NAMES | _URLS:
            self._secrets.add(os.environ.get(value.removeprefix("os.environ/"), ""))
        if _PLAIN.fullmatch(value) or not words:
            return
        if name in _URLS and not _OPAQUE & set(keys):
            # Where a separator cuts a password in two, the host is in the last word.
            self._shown[words[-1] if "@" in value else words[0]] = shown(value)
        elif is_secret_name(name):
            self._secrets.update([value, *value.splitlines(), *words[: len(words) == 1]])
        elif _is_harmless(keys, value):
            self._shown.update(zip(words, words, strict=True))
        if password := re.match(r"[\w+]{1,20}://[^:@]{0,200}:(.+)@", value[:4000]):
            self._secrets.add(password[1])


def _is_harmless(keys: tuple[str, ...], value: str) -> bool:
    is_opaque = any(key in _OPAQUE or is_secret_name(key) for key in keys)
    if is_opaque or re.search(r"://|[?=]|\b(?:sk|hf|pk)[-_]", value):
        return False
    if re.fullmatch(r"-?\d{1,9}(?:\.\d+)?(?:e-?\d+)?", value):
        return not _QUANTITIES.isdisjoint(re.split("[_-]", keys[-1])) or keys[-1] in _NAMES
    return keys[-1] in _NAMES or keys[-2:] in (("tiers", "id"), ("model_info", "id"))


def _scalars(tables: dict[object, object]) -> Iterator[tuple[tuple[str, ...], str, bool]]:
    """Yield every key and value with the keys above it. A YAML alias is visited only once."""
    waiting: list[tuple[tuple[str, ...], object]] = [((), tables)]
    seen: set[int] = set()
    while waiting:
        keys, value = waiting.pop()
        if not isinstance(value, dict | list | tuple | set):
            yield keys, str(value), False
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                yield from ((keys, str(key), True) for key in value)
                waiting += [((*keys[-7:], str(key)), item) for key, item in value.items()]
            else:
                waiting += [(keys, item) for item in value]
