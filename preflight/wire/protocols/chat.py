"""OpenAI's Chat Completions."""

from ...config.secrets import Redactor
from ..reply import Reply
from ..request import Request, ToolCall
from ..untrusted import Json, as_count, as_dict, as_dicts, as_text, dumps
from .base import Protocol, Reader


class ChatReader(Reader):
    """Puts tool calls together as clients do, and notes where a client would trip."""

    def __init__(self, reply: Reply, redact: Redactor) -> None:
        super().__init__(reply, redact)
        self._by_index: dict[int, ToolCall] = {}

    def read_whole(self, body: Json) -> bool:
        if not isinstance(message := self._read_envelope(body).get("message"), dict):
            return False
        self.reply.whole_message = message
        self._read_texts(message)
        for entry in as_dicts(message.get("tool_calls")):
            self.calls.append(call := ToolCall())
            self._extend(call, entry)
        return True

    def read_event(self, event: Json) -> bool:
        delta = as_dict(self._read_envelope(event).get("delta"))
        entries = as_dicts(delta.get("tool_calls"))
        for entry in entries:
            self._extend(self._call_of(entry), entry)
        return self._read_texts(delta) or bool(entries)

    def end_stream(self) -> None:
        if self.reply.finish_reason is None and not self.done:
            self.fail("stream-cut", "the stream ended with no finish reason", self.reply.raw[-100:])
        elif self.reply.ok and not self.done:
            self.defect("done-missing", "the stream ended without [DONE]")

    def _read_envelope(self, body: Json) -> Json:
        """Take what any body or chunk may carry, and return its first choice."""
        reply = self.reply
        self.note_usage(body.get("usage"))
        reply.fingerprint = as_text(body.get("system_fingerprint")) or reply.fingerprint
        choices = as_dicts(body.get("choices"))
        choice = choices[0] if choices else {}
        reply.finish_reason = as_text(choice.get("finish_reason")) or reply.finish_reason
        return choice

    def _read_texts(self, message: Json) -> bool:
        content = message.get("content")
        if content and not isinstance(content, str):
            self.fail("reply-malformed", "content is not a string", dumps(content))
        elif content:
            self.content.append(content)
        # Some builds send the same thought under both names.
        thought = as_text(message.get("reasoning") or message.get("reasoning_content"))
        if thought:
            self.reasoning.append(thought)
        return bool(content or thought)

    def _call_of(self, delta: Json) -> ToolCall:
        index = as_count(delta.get("index"))
        if index is None:
            self.defect("tool-call-incomplete", "a streamed tool call has no index")
        call = self._by_index.get(index or 0)
        if call and _starts_another(call, delta):
            if index is not None:
                self.defect("tool-calls-merged", f"two streamed calls share the index {index}")
            call = None
        if call is None:
            call = self._by_index[index or 0] = ToolCall()
            self.calls.append(call)
        return call

    def _extend(self, call: ToolCall, entry: Json) -> None:
        function = as_dict(entry.get("function"))
        call.id = call.id or as_text(entry.get("id")) or ""
        call.type = call.type or as_text(entry.get("type")) or ""
        if (name := as_text(function.get("name"))) and name != call.name:
            call.name += name
        self.add_arguments(call, function.get("arguments"))


def _starts_another(call: ToolCall, delta: Json) -> bool:
    # Later deltas may repeat the id, or send an empty one. A new id with a name is a new call.
    named = as_text(as_dict(delta.get("function")).get("name"))
    return bool(named and call.id and as_text(delta.get("id")) not in (None, call.id))


class Chat(Protocol):
    name = "chat"
    path = "/chat/completions"
    reader = ChatReader

    def body(self, request: Request) -> Json:
        return request.fields

    def request(self, body: Json) -> Request:
        return Request(body)
