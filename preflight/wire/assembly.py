"""From the bytes of a chat completion to a Reply."""

import re

from ..config.nesting import MOST_DEPTH
from ..config.secrets import Redactor
from . import untrusted
from .calls import CallAssembly
from .reply import Problem, Reply
from .sse import Event, EventReader
from .untrusted import Json, as_dict, as_dicts, as_text, dumps, excerpt, one_line

WITHHELD = "(not kept: the stream spells out a secret across its events)"
# Usage is stored as it was sent, so it has to be of a sane size.
_LONGEST_USAGE = 2000
_REFUSALS = [
    (
        "context-too-small",
        r"maximum context|context (size|length|window)|ContextWindowExceeded|max_model_len"
        r"|maximum (allowed|model) length|(prompt|input) (is )?too long",
    ),
    ("tool-parser-missing", r"tool-call-parser|requires --jinja|does not support tools"),
    ("template-broken", r"chat template"),
    ("model-not-found", r"model.{0,120}(not found|does not exist)|invalid model"),
]


def refusal(status: int, message: str) -> Problem:
    """Name an HTTP error by what it says, where its words are known."""
    seen = f"HTTP {status}: {excerpt(message, 300) or 'no message'}"
    if status in (401, 403):
        return Problem("auth-rejected", seen)
    if status == 429:
        return Problem("rate-limited", seen)
    if status == 503 and "loading" in message.lower():
        return Problem("serve-loading", seen)
    for code, pattern in _REFUSALS:
        if re.search(pattern, message[:4000], re.IGNORECASE):
            return Problem(code, seen)
    return Problem("http-error", seen)


def describe_error(status: int, headers: dict[str, str], body: str) -> Problem:
    if 300 <= status < 400:
        target = headers.get("location", "elsewhere")
        return Problem("http-error", f"HTTP {status}: a redirect to {target}, never followed")
    return refusal(status, untrusted.error_message(untrusted.parse(body)) or one_line(body, 4000))


class Assembly:
    """Feed it the body as it arrives, then close it. No bytes make it raise."""

    def __init__(self, reply: Reply, redact: Redactor) -> None:
        self.done = False
        self._reply = reply
        self._redact = redact
        self._chunks: list[bytes] = []
        self._events = EventReader()
        self._saw_event = False
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls = CallAssembly()

    def feed(self, chunk: bytes, at: float) -> None:
        self._chunks.append(chunk)
        if self._reply.streamed and self._reply.status == 200:
            for event in self._events.feed(chunk):
                self._read_event(event, at)

    def close(self) -> None:
        reply = self._reply
        reply.raw = self._redact(b"".join(self._chunks).decode(errors="replace"))
        if reply.status is not None and reply.status != 200:
            reply.failure = describe_error(reply.status, reply.headers, reply.raw)
        elif reply.ok and reply.streamed:
            self._close_stream()
        elif reply.ok:
            self._read_whole()
        reply.defects += self._calls.defects.values()
        self._publish()

    def _read_whole(self) -> None:
        body = untrusted.parse(self._reply.raw)
        choice = self._read_envelope(body)
        if isinstance(message := choice.get("message"), dict):
            self._reply._message = message
            self._read_texts(message)
            for entry in as_dicts(message.get("tool_calls")):
                self._calls.add_whole(entry)
        else:
            what = "HTTP 200, but not a chat completion" + _past_the_limits(self._reply.raw)
            self._fail("reply-malformed", what, self._reply.raw)

    def _read_event(self, event: Event, at: float) -> None:
        self._saw_event = True
        if self.done or not self._reply.ok:
            return
        if event.data.strip() == b"[DONE]":
            self.done = True
            return
        body = untrusted.parse(event.data)
        if event.name == b"error" and not untrusted.error_message(body):
            self._fail("error-inside-200", "HTTP 200, then", event.data)
        elif not isinstance(body, dict):
            data = event.data.decode(errors="replace")
            self._fail(
                "stream-malformed", "an event is not a JSON object" + _past_the_limits(data), data
            )
        delta = as_dict(self._read_envelope(body).get("delta"))
        entries = as_dicts(delta.get("tool_calls"))
        for entry in entries:
            self._calls.add_delta(entry)
        if self._read_texts(delta) or entries:
            self._reply.delta_times.append(at)

    def _close_stream(self) -> None:
        reply = self._reply
        for event in self._events.close():
            self._read_event(event, reply.ended_at)
        if not self._saw_event:
            self._read_envelope(untrusted.parse(reply.raw))
            self._fail("stream-malformed", "HTTP 200, but not an event stream", reply.raw)
        elif stray := self._events.stray_line:
            self._fail("stream-malformed", "a line of the stream is not a field", stray)
        elif reply.finish_reason is None and not self.done:
            self._fail("stream-cut", "the stream ended with no finish reason", reply.raw[-100:])
        elif reply.ok and not self.done:
            reply.defects.append(Problem("done-missing", "the stream ended without [DONE]"))

    def _read_envelope(self, body: object) -> Json:
        """Take what any body or chunk may carry, and return its first choice."""
        reply, body = self._reply, as_dict(body)
        if message := untrusted.error_message(body):
            self._fail("error-inside-200", "HTTP 200, then", message)
        usage = body.get("usage")
        if usage and isinstance(usage, dict) and _is_small(usage):
            reply.usage = usage
        reply.fingerprint = as_text(body.get("system_fingerprint")) or reply.fingerprint
        choices = as_dicts(body.get("choices"))
        choice = choices[0] if choices else {}
        reply.finish_reason = as_text(choice.get("finish_reason")) or reply.finish_reason
        return choice

    def _read_texts(self, message: Json) -> bool:
        content = message.get("content")
        if content and not isinstance(content, str):
            self._fail("reply-malformed", "content is not a string", dumps(content))
        elif content:
            self._content.append(content)
        # Some builds send the same thought under both names.
        thought = as_text(message.get("reasoning") or message.get("reasoning_content"))
        if thought:
            self._reasoning.append(thought)
        return bool(content or thought)

    def _fail(self, code: str, what: str, seen: str | bytes) -> None:
        if self._reply.ok:
            seen = seen.decode(errors="replace") if isinstance(seen, bytes) else seen
            self._reply.failure = Problem(code, f"{what}: {excerpt(self._redact(seen))!r}")

    def _publish(self) -> None:
        reply, redact = self._reply, self._redact
        reply.calls = self._calls.calls
        parts = ["".join(self._content), "".join(self._reasoning)]
        parts += [call.raw_arguments for call in reply.calls]
        if any(redact(part) != part for part in parts):
            reply.raw = WITHHELD
        reply.content, reply.reasoning = redact(parts[0]), redact(parts[1])
        for call in reply.calls:
            call.name, call.raw_arguments = redact(call.name), redact(call.raw_arguments)
        reply.usage = redact.tree(reply.usage)
        reply.fingerprint = reply.fingerprint and excerpt(redact(reply.fingerprint))
        reply.finish_reason = reply.finish_reason and excerpt(redact(reply.finish_reason))


def _past_the_limits(text: str) -> str:
    """Why `untrusted.parse` may have refused a text that is JSON all the same."""
    if excess := untrusted.too_large(text):
        return f" that we read: it is {excess}"
    is_deep = text.count("[") + text.count("{") > MOST_DEPTH and untrusted.parse(text) is None
    return f" nested at most {MOST_DEPTH} deep" if is_deep and text.startswith("{") else ""


def _is_small(usage: Json) -> bool:
    written = dumps(usage)
    shallow = 0 < written.count("{") + written.count("[") < 20
    return shallow and len(written) < _LONGEST_USAGE
