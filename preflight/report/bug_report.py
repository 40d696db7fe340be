"""Markdown for an engine's makers: what to send, what came, and nothing of the site."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import urlsplit

from ..config.secrets import MASK
from ..evidence.codes import catalogue
from ..evidence.replay import Example, Failure, Replay
from .hiding import HOME, HOST, LOOPBACK, Hider
from .markdown import code_span
from .views.replay import only_when

_STAND_IN = "http://localhost:8000/v1"
# Linux takes no single argument of over 128 KiB.
_LONGEST_ARGUMENT = 100_000
# A second long prompt would only bury the first.
_LONGEST_CONTROL = 8000


def render(
    replay: Replay, headers: Iterable[tuple[str, str]] = (), own_fields: Mapping[str, object] = {}
) -> str:
    """Write the report. The site's own `headers` and `own_fields` stay private."""
    shown = [failure for failure in replay.failures if failure.example]
    left = shown or [failure for failure in replay.failures if failure.outcome != "fixed"][:1]
    if not left:
        codes = ", ".join(found.code for found in replay.findings if found.verdict != "pass")
        return f"Nothing was proven: {codes}.\n" if codes else "No failure is left to report.\n"
    hide = Hider((replay.base_url, *replay.replayed_urls), headers, own_fields)
    return "\n".join(line for failure in left for line in _section(replay, failure, hide))


def _section(replay: Replay, failure: Failure, hide: Hider) -> Iterator[str]:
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
        yield f"- Expected: {code_span(hide.in_prompt(example.expected))}"
    else:
        yield "- Expected: a reply without this fault"
    seen = example.seen if example else failure.finding.message
    yield f"- Seen: {code_span(hide.in_reply(seen))}"
    yield f"- How often: {_how_often(failure)}"
    if when:
        yield f"- It fails: {code_span(hide.in_prompt(when))}"
    for step in failure.shrunk.trace if failure.shrunk else ():
        yield f"- In the trace, {code_span(hide.in_text(step))}"
    if replay.sent_headers:
        yield "- The request also had headers of our own, which are left out."
    if example:
        yield from _what_was_hidden(example, hide, when)
        yield from ("", "To reproduce:", "", *_curl(replay, there.base_url, example, hide, when))
    if failure.works and len(json.dumps(failure.works.body)) <= _LONGEST_CONTROL:
        nearest = (
            "The nearest request that works" if failure.shrunk else "The request to compare it with"
        )
        yield from ("", f"{nearest}, which gives {code_span(hide.in_reply(failure.works.seen))}:")
        yield from ("", *_curl(replay, there.base_url, failure.works, hide, when))
    yield from ("", f"Found with serve-preflight {replay.tool_version}.", "")


def _what_was_hidden(example: Example, hide: Hider, when: str) -> Iterator[str]:
    shared = hide.without_own_fields(example.body, when)
    if shared.keys() != example.body.keys():
        yield "- The request also had fields of our own, which are left out."
    if MASK in json.dumps(shared):
        yield f"- {code_span(MASK)} stands for a value of our own."
    if shared != hide.in_body(example.body, when):
        stand_ins = f"{code_span(HOST)} or {code_span(HOME)}"
        yield f"- The request that failed had a name of our own in place of {stand_ins}."


def _how_often(failure: Failure) -> str:
    if failure.outcome != "still-failing":
        return "in an earlier run; a replay could not tell whether it is still there"
    if not failure.failed:
        return "again when its check was repeated; this request alone may not show it"
    rate = f"{failure.failed} of {failure.tries} tries"
    if failure.check == "soak":
        return f"{rate} in a trace of requests; the one below may not show it alone"
    if failure.under_load:
        return f"{rate} under load, with {failure.under_load} requests at once; never alone"
    return rate


def _curl(replay: Replay, base_url: str, example: Example, hide: Hider, when: str) -> list[str]:
    url = urlsplit(base_url)
    is_plain = url.hostname in LOOPBACK and url.path == "/v1"
    shown = base_url if is_plain else _STAND_IN
    if example.without_v1 and url.path.endswith("/v1"):
        shown = shown.removesuffix("/v1")
    words = ["curl", "-sSN", shown + example.path]
    line = shlex.join([*words, "-H", "Content-Type: application/json"])
    if replay.sent_key:
        line += ' -H "Authorization: Bearer $API_KEY"'
    # As ASCII it is one line, whatever the prompt holds, and survives any clipboard.
    body = json.dumps(hide.in_body(example.body, when), separators=(",", ":"))
    if len(body) > _LONGEST_ARGUMENT:
        lines = [f"{line} -d @- <<'END'", body, "END"]
    else:
        lines = [f"{line} -d {shlex.quote(body)}"]
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return [f"{fence}sh", *lines, fence]
