"""The body of a notification: `text` for Slack and its look-alikes, and fields for programs."""

import html
from collections.abc import Sequence

from ..evidence.document import Verdict, now
from ..evidence.watch import WatchCause
from ..report.text import printable
from ..wire.untrusted import Json, excerpt

_MOST_CAUSES, _MOST_REPLICAS, _LONGEST_MESSAGE = 5, 5, 500
# Chat services read these as mentions, links or the end of a code span. Each gets a look-alike.
_LOOK_ALIKES = str.maketrans("<>@`", "‹›＠'")


def message(
    source: str,
    tier: str,
    verdict: Verdict,
    summary: str,
    causes: Sequence[WatchCause],
    recovered: Sequence[str] = (),
) -> Json:
    """Write one change of a tier. `summary` must hold no text from a model or a server."""
    listed = [_fields(cause) for cause in causes]
    lines = [f"[preflight {source}] {_code(tier)} is *{verdict.upper()}*. {summary}".strip()]
    for cause in listed[:_MOST_CAUSES]:
        where = f" on {_named(cause['replicas'])}" if cause["replicas"] else ""
        lines += [f"{_code(cause['code'])}{where}", f"Seen: {_code(cause['message'])}"]
        lines.append(f"Fix: {_code(cause['fix'])}")
        if cause["replay"]:
            lines.append(f"Replay: {_code(cause['replay'])}")
    if more := len(listed[_MOST_CAUSES:]):
        lines.append(f"There are {more} more causes.")
    if recovered:
        lines.append(f"Recovered: {_named(recovered)}")
    return {
        "text": "\n".join(lines),
        "source": source,
        "tier": tier,
        "verdict": verdict,
        "at": now().isoformat(),
        "causes": listed,
        "recovered": list(recovered),
    }


def _fields(cause: WatchCause) -> Json:
    found = cause.finding
    return {
        "code": found.code,
        "message": _inert(excerpt(found.message, _LONGEST_MESSAGE)),
        "fix": _inert(found.fix),
        "replicas": cause.replicas,
        "rate": cause.rate,
        "replay": cause.replay,
    }


def _inert(text: str) -> str:
    return printable(text).translate(_LOOK_ALIKES).replace("://", ":∕∕")


def _code(text: str) -> str:
    return "`" + html.escape(printable(text).replace("`", "'"), quote=False) + "`"


def _named(urls: Sequence[str]) -> str:
    more = f" and {len(urls) - _MOST_REPLICAS} more" if urls[_MOST_REPLICAS:] else ""
    return ", ".join(map(_code, urls[:_MOST_REPLICAS])) + more
