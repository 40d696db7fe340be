"""Read a reply as a log keeps it: whole, as the text of a stream, or as a list of its events."""

import re
from typing import NamedTuple

from ..config.secrets import Redactor
from . import untrusted
from .exchange import Exchange
from .reply import Reply
from .request import Request
from .untrusted import Json, as_dict, as_dicts, as_text, dumps

_NO_SECRETS = Redactor([])
_EVENT_LINE = re.compile(r"(?m)^data: ?(.*)")
# The rules know text and function calls. These are other things that a reply may consist of.
_OTHER_OUTPUT = re.compile(
    r'"type": ?"(?:(?!function_call)\w+_call|\w+_tool_use|mcp_\w+|custom|compaction)"'
    r'|"(?:function_call|audio)": ?\{|"images": ?\[ ?\{'
)


class LoggedReply(NamedTuple):
    text: str
    is_stream: bool
    # This is None if the reply has the shape of no API.
    api: str | None
    # The whole reply, or the first event of a stream.
    head: Json

    @classmethod
    def of(cls, logged: object) -> "LoggedReply":
        if isinstance(logged, str) and (value := untrusted.parse(logged)) is not None:
            logged = value
        if isinstance(logged, list) and not _is_ranking(logged):
            logged = _as_stream(logged)
        if not isinstance(logged, str):
            head = as_dict(logged)
            api = "rerank" if isinstance(logged, list) else _api_of(head)
            return cls(dumps(logged), False, api, head)
        events = (as_dict(untrusted.parse(line[1])) for line in _EVENT_LINE.finditer(logged))
        head = next((event for event in events if _api_of(event) or "error" in event), {})
        return cls(logged, bool(head), _api_of(head), head)

    @property
    def has_other_output(self) -> bool:
        """Return whether it uses a built-in tool, audio or the like."""
        return _OTHER_OUTPUT.search(self.text) is not None

    def read(self, request: Request, api: str) -> Reply:
        """Pass the text through the API's reader, as if it had just come with HTTP 200."""
        asked = Request(request.fields | {"stream": self.is_stream})
        exchange = Exchange(reply := Reply(asked.fields, api=api), None, _NO_SECRETS)
        exchange.begin(200, {})
        exchange.feed(self.text.encode(errors="replace"), 0)
        exchange.close()
        return reply


def _is_ranking(items: list[object]) -> bool:
    return any("score" in item for item in as_dicts(items[:1]))


def _as_stream(items: list[object]) -> str:
    """Write a list of events as the stream that it was parsed from."""
    events = []
    for item in items:
        if isinstance(item, str) and item.startswith(("data:", "event:", ":")):
            events.append(item.rstrip() + ("\n\n" if "data:" in item else "\n"))
        elif item:
            data = item if isinstance(item, str) else dumps(item)
            events.append(f"event: event\ndata: {data}\n\n")
    return "".join(events)


def _api_of(body: Json) -> str | None:
    kind = as_text(body.get("type")) or ""
    if "choices" in body:
        is_text = any("text" in choice for choice in as_dicts(body["choices"]))
        return "completions" if is_text or body.get("object") == "text_completion" else "chat"
    if isinstance(body.get("output"), list) or kind.startswith("response."):
        return "responses"
    if "stop_reason" in body or kind.startswith(("message_", "content_block_")):
        return "messages"
    if any("embedding" in entry for entry in as_dicts(body.get("data"))):
        return "embeddings"
    return "rerank" if "results" in body else None
