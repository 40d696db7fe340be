"""OpenAI's Chat Completions."""

import math
from collections.abc import Iterator

from ...config.secrets import Redactor
from ..reply import Logprob, Reply
from ..request import REASONING_KEYS, Request, ToolCall
from ..untrusted import Json, as_count, as_dict, as_dicts, as_text, dumps, excerpt
from .base import WITHHELD, Protocol, Reader

_MOST_CHOICES = 128


class ChatReader(Reader):
    """This reader assembles tool calls as clients do, and notes what would break a client."""

    def __init__(self, reply: Reply, redact: Redactor) -> None:
        super().__init__(reply, redact)
        self._by_index: dict[int, ToolCall] = {}
        self._others: dict[int, ChatReader] = {}
        self._reasoning_keys: set[str] = set()
        self._lacks_role: bool | None = None

    def read_whole(self, body: Json) -> bool:
        read = [reader._read_message(choice) for reader, choice in self._choices(body)]
        return bool(read) and all(read)

    def read_event(self, event: Json) -> bool:
        brought = [reader._read_delta(choice) for reader, choice in self._choices(event)]
        return any(brought)

    def publish(self) -> None:
        super().publish()
        # Reasoning goes back under the name that this serve uses for it.
        self.reply.message_fields |= dict.fromkeys(
            sorted(self._reasoning_keys), self.reply.reasoning
        )
        for _, other in sorted(self._others.items()):
            other.publish()
            self.reply.other_choices.append(other.reply)
            self.reply.failure = self.reply.failure or other.reply.failure
            self.reply.defects += other.reply.defects
            if other.reply.raw == WITHHELD:
                self.reply.raw = WITHHELD

    def end_stream(self) -> None:
        if self.reply.finish_reason is None and not self.done:
            self.fail("stream-cut", "the stream ended with no finish reason", self.reply.raw[-100:])
        elif self.reply.ok and not self.done:
            self.defect("done-missing", "the stream ended without [DONE]")
        if (indexes := sorted(self._by_index)) != list(range(len(indexes))):
            seen = f"the streamed tool calls have the indexes {excerpt(str(indexes))}"
            self.defect("tool-call-incomplete", f"{seen}, and clients count from 0")
        if self.reply.ok and self._lacks_role:
            self.defect("role-missing", "no delta of the stream has a role")

    def _choices(self, body: Json) -> Iterator[tuple["ChatReader", Json]]:
        """Read the fields that any body or chunk may carry, and yield each choice's reader."""
        reply = self.reply
        self.note_usage(body.get("usage"))
        reply.fingerprint = as_text(body.get("system_fingerprint")) or reply.fingerprint
        for choice in as_dicts(body.get("choices"))[:_MOST_CHOICES]:
            reader = self._reader_of(as_count(choice.get("index")) or 0)
            own = reader.reply
            own.finish_reason = as_text(choice.get("finish_reason")) or own.finish_reason
            entries = as_dicts(as_dict(choice.get("logprobs")).get("content"))
            own.logprobs += map(_logprob, entries)
            own.token_ids += _token_ids(choice, entries)
            yield reader, choice

    def _reader_of(self, index: int) -> "ChatReader":
        # With one choice asked for, clients take the first whatever its index says.
        if not 0 < index < _MOST_CHOICES or self.reply.asked.choices == 1:
            return self
        if index not in self._others:
            self._others[index] = type(self)(Reply(self.reply.request), self.redact)
        return self._others[index]

    def _read_message(self, choice: Json) -> bool:
        if not isinstance(message := choice.get("message"), dict):
            return False
        self.reply.message_fields = dict(message)
        self._read_texts(message)
        for entry in as_dicts(message.get("tool_calls")):
            self.calls.append(call := ToolCall())
            self._extend(call, entry)
        return True

    def _read_delta(self, choice: Json) -> bool:
        delta = as_dict(choice.get("delta"))
        self._lacks_role = self._lacks_role is not False and not delta.get("role")
        entries = as_dicts(delta.get("tool_calls"))
        for entry in entries:
            self._extend(self._call_of(entry), entry)
        return self._read_texts(delta) or bool(entries)

    def _read_texts(self, message: Json) -> bool:
        content = message.get("content")
        if content and not isinstance(content, str):
            self.fail("reply-malformed", "content is not a string", dumps(content))
        elif content:
            self.content.append(content)
        if refusal := as_text(message.get("refusal")):
            self.refusal.append(refusal)
        # Some builds send the same thought under both names.
        thought = {key: text for key in REASONING_KEYS if (text := as_text(message.get(key)))}
        self._reasoning_keys.update(thought)
        self.reasoning += [*thought.values()][:1]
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


def _logprob(entry: Json) -> Logprob:
    def pair(token: Json) -> tuple[str, float]:
        value = token.get("logprob")
        number = value if isinstance(value, int | float) else math.nan
        return as_text(token.get("token")) or "", number

    return Logprob(*pair(entry), [*map(pair, as_dicts(entry.get("top_logprobs")))])


def _token_ids(choice: Json, logprobs: list[Json]) -> list[int]:
    """vLLM and SGLang list the ids in the choice, and llama.cpp has one in each logprob."""
    ids = choice.get("token_ids") or choice.get("response_token_ids")
    listed = ids if isinstance(ids, list) else [entry.get("id") for entry in logprobs]
    return [token for token in listed if type(token) is int]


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
