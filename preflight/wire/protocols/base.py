"""The interface of an API, and the part of reading a reply that all APIs share."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ...config.nesting import MOST_DEPTH
from ...config.secrets import Redactor
from .. import untrusted
from ..failures import is_queue_full
from ..reply import Problem, Reply
from ..request import Request, ToolCall, Turn
from ..sse import Event, EventReader
from ..untrusted import Json, as_dict, as_text, dumps, excerpt

CONVERSATION = "conversation"
WITHHELD = "(not kept: the stream spells out a secret across its events)"
# Usage is stored as it was sent, so it has to be of a sane size.
_LONGEST_USAGE = 2000


class Reader(ABC):
    """A reader fills in one reply from a body that came with HTTP 200. It never raises."""

    def __init__(self, reply: Reply, redact: Redactor) -> None:
        self.reply = reply
        self.content: list[str] = []
        self.reasoning: list[str] = []
        self.refusal: list[str] = []
        self.calls: list[ToolCall] = []
        # The stream said [DONE].
        self.done = False
        # The name of the event that is being read.
        self.event_name = b""
        self.redact = redact
        self._events = EventReader()
        self._saw_event = False
        self._chunk_id = ""

    @abstractmethod
    def read_whole(self, body: Json) -> bool:
        """Read an unstreamed body, and return whether it is a reply of this API at all."""

    @abstractmethod
    def read_event(self, event: Json) -> bool:
        """Read an event, and return whether it brought text, reasoning or part of a call."""

    @abstractmethod
    def end_stream(self) -> None:
        """Report a stream that did not end as this API requires."""

    def feed(self, chunk: bytes, at: float) -> None:
        if self.reply.streamed:
            for event in self._events.feed(chunk):
                self._take(event, at)

    def preview(self) -> None:
        """Fill in what an unfinished stream has brought so far."""
        self.reply.content = self.redact("".join(self.content))
        self.reply.reasoning = self.redact("".join(self.reasoning))
        self.reply.calls = self.calls

    def close(self) -> None:
        reply = self.reply
        if reply.ok and reply.streamed:
            self._close_stream()
        elif reply.ok and not self.read_whole(self._without_error(untrusted.parse(reply.raw))):
            what = f"HTTP 200, but not a reply of the {reply.api} API{_past_the_limits(reply.raw)}"
            self.fail("reply-malformed", what, reply.raw)
        self.publish()

    def fail(self, code: str, what: str, seen: str | bytes) -> None:
        if self.reply.ok:
            seen = seen.decode(errors="replace") if isinstance(seen, bytes) else seen
            self.reply.failure = Problem(code, f"{what}: {excerpt(self.redact(seen))!r}")

    def defect(self, code: str, message: str) -> None:
        if all(known.code != code for known in self.reply.defects):
            self.reply.defects.append(Problem(code, message))

    def note_usage(self, usage: object) -> None:
        if usage and isinstance(usage, dict) and _is_small(usage):
            self.reply.usage = usage

    def add_arguments(self, call: ToolCall, arguments: object) -> None:
        if arguments is not None and not isinstance(arguments, str):
            self.defect("tool-arguments-not-string", "a call's arguments are not a JSON string")
            arguments = dumps(arguments)
        call.raw_arguments += arguments or ""

    def keep_thoughts(self, thoughts: list[Json]) -> None:
        """Keep reasoning in the API's own form for `reply.message`. Call it after `publish`."""
        turn = Turn("assistant", "", [], None, self.reply.reasoning, self.redact.tree(thoughts))
        self.reply.message_fields |= without(turn.message, "role", "content")

    def _take(self, event: Event, at: float) -> None:
        self._saw_event = True
        if self.done or not self.reply.ok:
            return
        if event.data.strip() == b"[DONE]":
            self.done = True
            return
        body, self.event_name = untrusted.parse(event.data), event.name
        if event.name == b"error" and not untrusted.error_message(body):
            self.fail("error-inside-200", "HTTP 200, then", event.data)
        elif not isinstance(body, dict):
            data = event.data.decode(errors="replace")
            what = "an event is not a JSON object" + _past_the_limits(data)
            self.fail("stream-malformed", what, data)
        if self.read_event(self._without_error(body)):
            self.reply.delta_times.append(at)
            chunk_id = as_text(as_dict(body).get("id"))
            if chunk_id and chunk_id != self._chunk_id:
                self._chunk_id = chunk_id
                self.reply.chunk_ids.append(self.redact(chunk_id))

    def _close_stream(self) -> None:
        reply = self.reply
        for event in self._events.close():
            self._take(event, reply.ended_at)
        if not self._saw_event:
            self._without_error(untrusted.parse(reply.raw))
            self.fail("stream-malformed", "HTTP 200, but not an event stream", reply.raw)
        elif stray := self._events.stray_line:
            self.fail("stream-malformed", "a line of the stream is not a field", stray)
        else:
            self.end_stream()

    def _without_error(self, body: object) -> Json:
        if message := untrusted.error_message(body):
            code = "rate-limited" if is_queue_full(message) else "error-inside-200"
            self.fail(code, "HTTP 200, then", message)
        return as_dict(body)

    def publish(self) -> None:
        reply, redact = self.reply, self.redact
        reply.calls = self.calls
        parts = ["".join(self.content), "".join(self.reasoning), "".join(self.refusal)]
        parts += [call.raw_arguments for call in reply.calls]
        parts.append("".join(entry.token for entry in reply.logprobs))
        if any(redact(part) != part for part in parts):
            reply.raw, reply.logprobs = WITHHELD, []
        reply.content, reply.reasoning, reply.refusal = map(redact, parts[:3])
        if reply.refusal:
            reply.message_fields["refusal"] = reply.refusal
        for call in reply.calls:
            call.name, call.raw_arguments = redact(call.name), redact(call.raw_arguments)
        reply.usage = redact.tree(reply.usage)
        reply.fingerprint = reply.fingerprint and excerpt(redact(reply.fingerprint))
        reply.finish_reason = reply.finish_reason and excerpt(redact(reply.finish_reason))


class Protocol(ABC):
    name: ClassVar[str]
    # The path is relative to the base URL.
    path: ClassVar[str]
    reader: ClassVar[type[Reader]]
    # A check names the APIs that it applies to, or the family that they belong to.
    family: ClassVar[str] = CONVERSATION
    default_checks: ClassVar[tuple[str, ...]] = ("smoke", "json", "needle", "tools")
    # Its replies are text that a model wrote, with a finish reason and a count of tokens.
    generates: ClassVar[bool] = True
    # These chat fields have no equivalent in this API.
    lacks: ClassVar[frozenset[str]] = frozenset()
    # These findings of the scan are not faults in this API.
    natural: ClassVar[frozenset[str]] = frozenset()
    # A serve may refuse a token cap below this one.
    smallest_cap: ClassVar[int] = 1

    def sendable(self, request: Request) -> Request:
        """Return the request with a token cap that this API allows."""
        if (request.max_tokens or self.smallest_cap) >= self.smallest_cap:
            return request
        return request.with_fields({"max_tokens": self.smallest_cap, "max_completion_tokens": None})

    def headers(self, key: str | None) -> dict[str, str]:
        """Return the headers that this API's clients send besides a bearer token."""
        return {}

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json | None:
        """Return the API's thinking switch, or None if each engine has its own."""
        return None

    @abstractmethod
    def body(self, request: Request) -> Json:
        """Convert a request to this API's body. A one-turn request must be a valid probe."""

    @abstractmethod
    def request(self, body: Json) -> Request:
        """Convert a body of this API to a request. It never raises, whatever the body holds."""


def given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def only(fields: Json, *keys: str) -> Json:
    return {key: fields[key] for key in keys if fields.get(key) is not None}


def _past_the_limits(text: str) -> str:
    """Return the limit, if any, for which `untrusted.parse` refused valid JSON."""
    if excess := untrusted.too_large(text):
        return f" that we read: it is {excess}"
    is_deep = text.count("[") + text.count("{") > MOST_DEPTH and untrusted.parse(text) is None
    return f" nested at most {MOST_DEPTH} deep" if is_deep and text.startswith("{") else ""


def _is_small(usage: Json) -> bool:
    written = dumps(usage)
    shallow = 0 < written.count("{") + written.count("[") < 20
    return shallow and len(written) < _LONGEST_USAGE
