"""Markdown for an engine's makers: what to send, what came, and nothing of the site."""

import ipaddress
import json
import re
import shlex
from collections.abc import Iterator
from urllib.parse import urlsplit

from ..config.secrets import MASK
from ..evidence.codes import catalogue
from ..evidence.replay import Example, Failure, Replay
from .markdown import code_span
from .views.replay import only_when

_STAND_IN = "http://localhost:8000/v1"
_HOST = "HOST"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Linux takes no single argument of over 128 KiB.
_LONGEST_ARGUMENT = 100_000
# A second long prompt would only bury the first.
_LONGEST_CONTROL = 8000
_LABEL = r"[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?"
_PRIVATE_NAME = (
    rf"(?:{_LABEL}\.){{1,8}}(?:internal|intranet|intra|local|localdomain|lan|corp|home|private|svc)"
    rf"(?:\.{_LABEL}){{0,8}}"
)
# Also within a word, after a percent escape, and with hyphens, as clouds name their machines.
_IPV4 = re.compile(
    r"(?:(?<=%[\dA-Fa-f]{2})|(?<![\d.]))\d{1,3}([.-])\d{1,3}(?:\1\d{1,3}){2}(?!\.?\d)"
)
# In a server's own words, any address may be that of a machine behind it.
_ADDRESS = re.compile(
    r"(?<=://)[^\s/'\"]+|(?<=host=')[^']+|\[[\da-f]*:[\da-f:]+\]"
    r"|(?<![\w.-])[a-z][a-z\d.-]{0,250}(?=:\d{2,5}\b)",
    re.IGNORECASE,
)


def render(replay: Replay) -> str:
    shown = [each for each in replay.failures if each.example]
    left = shown or [each for each in replay.failures if each.outcome != "fixed"][:1]
    if not left:
        return "No failure is left to report.\n"
    hide = _Hider(replay)
    return "\n".join(line for each in left for line in _section(replay, each, hide))


def _section(replay: Replay, failure: Failure, hide: "_Hider") -> Iterator[str]:
    code, example = failure.finding.code, failure.example
    there = failure.tried_on or replay
    engine = " ".join(filter(None, [there.serve.engine, there.serve.version]))
    when = only_when(failure.shrunk) if failure.shrunk else ""
    yield from (f"## {code_span(code)}", "")
    if known := catalogue().get(code):
        yield from (known.meaning, "")
    simulated = " (simulated)" if replay.simulated else ""
    yield f"- Engine: {code_span(hide.in_text(engine) or 'unknown')}{simulated}"
    yield f"- Model: {code_span(hide.in_text(there.model or 'unknown'))}"
    if example and example.expected:
        yield f"- Expected: {code_span(hide.in_text(example.expected))}"
    else:
        yield "- Expected: a reply without this fault"
    seen = example.seen if example else failure.finding.message
    yield f"- Seen: {code_span(hide.in_reply(seen))}"
    yield f"- How often: {_how_often(failure)}"
    if when:
        yield f"- It fails: {code_span(hide.in_text(when))}"
    if replay.sent_headers:
        yield "- The request also had headers of our own, which are left out."
    if example:
        if MASK in json.dumps(example.body):
            yield f"- {code_span(MASK)} stands for a value of our own."
        yield from ("", "To reproduce:", "", *_curl(replay, there.base_url, example, hide))
    if failure.works and len(json.dumps(failure.works.body)) <= _LONGEST_CONTROL:
        nearest = (
            "The nearest request that works" if failure.shrunk else "The request to compare it with"
        )
        yield from ("", f"{nearest}, which gives {code_span(hide.in_reply(failure.works.seen))}:")
        yield from ("", *_curl(replay, there.base_url, failure.works, hide))
    yield from ("", f"Found with serve-preflight {replay.tool_version}.", "")


def _how_often(failure: Failure) -> str:
    if failure.outcome != "still-failing":
        return "in an earlier run; a replay could not tell whether it is still there"
    if not failure.failed:
        return "again when its check was repeated; this request alone may not show it"
    rate = f"{failure.failed} of {failure.tries} tries"
    if failure.under_load:
        return f"{rate} under load, with {failure.under_load} requests at once; never alone"
    return rate


def _curl(replay: Replay, base_url: str, example: Example, hide: "_Hider") -> list[str]:
    url = urlsplit(base_url)
    is_plain = url.hostname in _LOOPBACK and url.path == "/v1"
    words = ["curl", "-sSN", (base_url if is_plain else _STAND_IN) + example.path]
    line = shlex.join([*words, "-H", "Content-Type: application/json"])
    if replay.sent_key:
        line += ' -H "Authorization: Bearer $API_KEY"'
    # As ASCII it is one line, whatever the prompt holds, and survives any clipboard.
    body = json.dumps(hide.in_tree(example.body), separators=(",", ":"))
    if len(body) > _LONGEST_ARGUMENT:
        lines = [f"{line} -d @- <<'END'", body, "END"]
    else:
        lines = [f"{line} -d {shlex.quote(body)}"]
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return [f"{fence}sh", *lines, fence]


class _Hider:
    """Takes out the serve's host, its neighbours in the same domain, and private addresses."""

    def __init__(self, replay: Replay) -> None:
        urls = (replay.base_url, *replay.replayed_urls)
        hosts = {urlsplit(url).hostname or "" for url in urls} - {"", *_LOOPBACK}
        names = [host for host in hosts if re.search("[a-z]", host) and ":" not in host]
        domains = [name.split(".", 1)[1] for name in names if name.count(".") > 1]
        whole = [re.escape(host) for host in hosts if host not in names or "." in host]
        whole += [rf"(?:{_LABEL}\.){{0,8}}{re.escape(each)}" for each in domains]
        # A first label such as `api` or `vllm` is a plain word too, and gives nothing away.
        short = [re.escape(name.split(".")[0]) for name in names if re.match(r"[a-z]*[\d-]", name)]
        self._whole = _any_of([*whole, _PRIVATE_NAME, *short])
        self._bare = _any_of([re.escape(name) for name in names if "." not in name] or ["(?!)"])

    def in_text(self, text: str) -> str:
        return _IPV4.sub(_without_private, self._whole.sub(_HOST, text))

    def in_reply(self, text: str) -> str:
        return self._bare.sub(_HOST, _ADDRESS.sub(_HOST, self.in_text(text)))

    def in_tree(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self.in_tree(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.in_tree(item) for item in value]
        return self.in_text(value) if isinstance(value, str) else value


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z\d-])(?:{'|'.join(patterns)})(?![a-z\d-])", re.IGNORECASE)


def _without_private(match: re.Match[str]) -> str:
    try:
        return match[0] if ipaddress.ip_address(match[0].replace("-", ".")).is_global else _HOST
    except ValueError:
        return match[0]
