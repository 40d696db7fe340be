"""Take what identifies a site out of a bug report.

A server's words are cleaned thoroughly. A prompt is changed only where it surely names a machine
or a person, because the report's curl line has to reproduce the failure.
"""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from os.path import expanduser
from typing import Any
from urllib.parse import urlsplit

from ..config.secrets import MASK, Redactor, secrets_in

HOST, HOME = "HOST", "/home/user"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Their numbers and switches say how the engine was asked, and nothing about the site.
_SAMPLING = re.compile(
    r"temperature|top_[pk]|min_p|seed|n|dimensions|ignore_eos|skip_special_tokens|reasoning_effort"
    r"|(?:repetition|presence|frequency)_penalty|chat_template_kwargs|parallel_tool_calls"
    r"|(?:max|min|max_completion|max_output|truncate_prompt)_tokens|stream|stream_options"
)
# These values belong to the API, and an engine would refuse a mask in their place.
_API_WORD = re.compile(r"none|minimal|low|medium|x?high|auto|required|enabled|disabled")
_LABEL = r"[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?"
_PRIVATE_NAME = (
    rf"(?:{_LABEL}\.){{1,8}}(?:internal|intranet|intra|local|localdomain|lan|corp|home|private|svc)"
    rf"(?:\.{_LABEL}){{0,8}}"
)
# `threading.local` and `user.home` are code. These are the signs that such a name is a machine's.
_SURELY_A_HOST = re.compile(
    r"\.(?:corp|intranet|localdomain|svc\.cluster)\b|\.(?:internal|intra|lan|svc)$|[a-z]-[a-z\d]|\d\.",
    re.IGNORECASE,
)
# Also within a word, after a percent escape, and with hyphens, as clouds name their machines.
_IPV4 = re.compile(
    r"(?:(?<=%[\dA-Fa-f]{2})|(?<![\d.]))\d{1,3}([.-])\d{1,3}(?:\1\d{1,3}){2}(?!\.?\d)"
)
_GROUP = r"(?:(?::|%3A)[\da-f]{0,4})"
_ZONE = r"\d?(?:%\w{1,16})?"
_PRIVATE_IPV6 = re.compile(
    rf"(?:(?<=%5B)|(?<![a-z\d]))(?:f[cd][\da-f]{{2}}|fe80){_GROUP}{{2,8}}{_ZONE}", re.IGNORECASE
)
# A time of day has neither a double colon nor five groups.
_IPV6 = re.compile(
    rf"(?<![a-z\d])[\da-f]{{4}}(?:(?=[\da-f:]{{0,30}}::){_GROUP}{{2,8}}|{_GROUP}{{4,8}}){_ZONE}",
    re.IGNORECASE,
)
# In a server's own words, any address may be that of a machine behind it.
_ADDRESS = re.compile(
    r"(?<=://)[^\s/'\"]+|(?<=host=')[^']+|\[[\da-f]*:[\da-f:]+\]"
    r"|(?<![\w.-])[a-z][a-z\d.-]{0,250}(?=:\d{2,5}\b)",
    re.IGNORECASE,
)
_SLASH, _USER = r"(?:\\*/|\\+|%2[Ff])", r"\w(?:[\w.@-]*\w)?"
_HOME_IN_A_PROMPT = re.compile(rf"(?<![\w.])(?:/home/|/Users/|[A-Z]:\\+Users\\+){_USER}")
_HOME_DIRECTORY = re.compile(rf"(?<!\\){_SLASH}(?:homes?|users){_SLASH}{_USER}", re.IGNORECASE)


class Hider:
    def __init__(
        self,
        urls: Iterable[str],
        headers: Iterable[tuple[str, str]],
        own_fields: Mapping[str, object],
    ) -> None:
        hosts = {urlsplit(url).hostname or "" for url in urls} - {"", *LOOPBACK}
        names = [host for host in hosts if re.search("[a-z]", host) and ":" not in host]
        domains = [name.split(".", 1)[1] for name in names if name.count(".") > 1]
        whole = [re.escape(host) for host in hosts if host not in names or "." in host]
        whole += [rf"(?:{_LABEL}\.){{0,8}}{re.escape(domain)}" for domain in domains]
        # A first label such as `api` or `vllm` is a plain word too, and gives nothing away.
        short = [re.escape(name.split(".")[0]) for name in names if re.match(r"[a-z]*[\d-]", name)]
        self._hosts = _any_of(whole)
        self._short = _any_of(short)
        self._bare = _any_of([re.escape(name) for name in names if "." not in name])
        self._private = _any_of([_PRIVATE_NAME])
        # A container's home is often / or /root, which names nobody.
        home = expanduser("~").rstrip("/")
        self._home = re.compile(rf"{re.escape(home)}\b" if home.count("/") > 1 else "(?!)")

        self._own_fields = own_fields
        values = [
            value for name, value in headers if name.lower() not in ("accept", "content-type")
        ]
        values += _private_values(own_fields)
        self._redact = Redactor([], values)
        self._values = _any_of([re.escape(value) for value in values if value])

    def in_prompt(self, text: str) -> str:
        text = self._hosts.sub(HOST, _PRIVATE_IPV6.sub(HOST, text))
        text = self._short.sub(HOST, self._private.sub(_without_a_sure_host, text))
        text = _IPV4.sub(_without_a_sure_address, text)
        return _HOME_IN_A_PROMPT.sub(HOME, self._home.sub(HOME, text))

    def in_text(self, text: str) -> str:
        text = self._private.sub(HOST, self._hosts.sub(HOST, _IPV6.sub(HOST, text)))
        return _HOME_DIRECTORY.sub(HOME, _IPV4.sub(_without_private, self.in_prompt(text)))

    def in_reply(self, text: str) -> str:
        text = self._values.sub(MASK, self._redact(text))
        return self._bare.sub(HOST, _ADDRESS.sub(HOST, self.in_text(text)))

    def in_body(self, body: Mapping[str, Any], when: str) -> dict[str, Any]:
        return {
            key: _with_texts(value, self.in_text if key == "model" else self.in_prompt)
            for key, value in self.without_own_fields(body, when).items()
        }

    def without_own_fields(self, body: Mapping[str, Any], when: str) -> dict[str, Any]:
        """Drop the site's own fields. One that the failure needs stays, with its texts masked."""
        shared = {}
        for key, value in body.items():
            if key not in self._own_fields:
                shared[key] = value
            elif _SAMPLING.fullmatch(key) or re.search(rf"\b(?:with|or) {re.escape(key)}\b", when):
                shared[key] = _with_texts(value, _masked)
        return shared


def _masked(text: str) -> str:
    return text if _API_WORD.fullmatch(text) else MASK


def _private_values(fields: Mapping[str, object]) -> list[str]:
    """Return the texts in these fields, and the numbers that are long enough to be ids."""
    private = [value for key, value in fields.items() if not _SAMPLING.fullmatch(key)]
    texts = [text for text in secrets_in(dict(fields), secret=True) if _masked(text) != text]
    return [*texts, *re.findall(r"\b\d{4,}\b", str(private))]


def _with_texts(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {key: _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    choices = "|".join(patterns) or "(?!)"
    return re.compile(rf"(?<![a-z\d-])(?:{choices})(?![a-z\d-])", re.IGNORECASE)


def _without_a_sure_host(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - 3) : match.start()]
    after = match.string[match.end() : match.end() + 2]
    is_code = after.startswith(("(", "_")) or match[0].startswith(("self.", "this."))
    is_in_a_url = before.endswith(("://", "@")) or re.fullmatch(r":\d", after)
    return HOST if is_in_a_url or (_SURELY_A_HOST.search(match[0]) and not is_code) else match[0]


def _without_a_sure_address(match: re.Match[str]) -> str:
    is_a_date = match[1] == "-" and not match.string.endswith("-", 0, match.start())
    return match[0] if is_a_date or match[0].startswith(("127.", "0.")) else _without_private(match)


def _without_private(match: re.Match[str]) -> str:
    try:
        return match[0] if ipaddress.ip_address(match[0].replace("-", ".")).is_global else HOST
    except ValueError:
        return match[0]
