"""Anthropic's Messages."""

from dataclasses import dataclass, field

from ...config.secrets import Redactor
from ..reply import Reply
from ..request import Request, ToolCall
from ..untrusted import Json, as_count, as_dict, as_dicts, as_text, dumps, excerpt
from .base import Protocol, Reader, given
from .messages_body import to_body, to_request

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "refusal",
}
# For each kind of delta: the kind of block that it extends, and the key that holds its piece.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass
class _Block:
    start: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)
    is_open: bool = True

    @property
    def whole(self) -> Json:
        joined = {
            k: (as_text(self.start.get(k)) or "") + "".join(v) for k, v in self.pieces.items()
        }
        return self.start | joined


class MessagesReader(Reader):
    """This reader assembles blocks as the official clients do, and notes what would break them."""

    def __init__(self, reply: Reply, redact: Redactor) -> None:
        super().__init__(reply, redact)
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._usage: Json = {}
        self._stop_reason: str | None = None
        self._has_started = self._has_stopped = False

    def read_whole(self, body: Json) -> bool:
        self._blocks = [_Block(part, is_open=False) for part in as_dicts(body.get("content"))]
        self._note_end(body, body.get("usage"))
        return isinstance(body.get("content"), list)

    def read_event(self, event: Json) -> bool:
        kind = as_text(event.get("type"))
        if kind in (None, "ping"):
            return False
        if not self.event_name:
            self.defect("event-unnamed", f"{excerpt(str(kind))} came with no `event:` line")
        if self._has_stopped or self._has_started == (kind == "message_start"):
            first = "after message_start" if self._has_started else "before message_start"
            when = "after message_stop" if self._has_stopped else first
            self.defect("event-order-wrong", f"{excerpt(str(kind))} came {when}")
        self._has_started = True
        match kind:
            case "message_start":
                message = as_dict(event.get("message"))
                self._require(message, kind, content=list, usage=dict)
                self._note_end({}, message.get("usage"))
            case "content_block_start":
                return self._open(as_count(event.get("index")), as_dict(event.get("content_block")))
            case "content_block_delta":
                return self._extend(as_count(event.get("index")), as_dict(event.get("delta")))
            case "content_block_stop":
                if block := self._block_at(as_count(event.get("index")), kind):
                    block.is_open = False
            case "message_delta":
                self._require(event, kind, delta=dict, usage=dict)
                self._note_end(as_dict(event.get("delta")), event.get("usage"))
            case "message_stop":
                self._has_stopped = True
        return False

    def end_stream(self) -> None:
        if not (self._has_stopped or self._stop_reason):
            self.fail("stream-cut", "the stream ended with no stop_reason", self.reply.raw[-100:])
        elif not self._has_stopped:
            self.defect("done-missing", "the stream ended without message_stop")
        for index, block in enumerate(self._blocks):
            if block.is_open:
                self.defect("block-not-closed", f"block {index} got no content_block_stop")

    def preview(self) -> None:
        self._join_blocks()
        super().preview()

    def publish(self) -> None:
        thoughts = self._join_blocks()
        self._settle_finish_reason()
        self.note_usage(_usage_in_chat(self._usage))
        super().publish()
        self.keep_thoughts(thoughts)

    def _join_blocks(self) -> list[Json]:
        """Sort the blocks into text, reasoning and calls. Return the thinking blocks."""
        self.content, self.reasoning, self.calls, thoughts = [], [], [], []
        for block in (part.whole for part in self._blocks):
            match block.get("type"):
                case "text":
                    self.content.append(as_text(block.get("text")) or "")
                case "thinking" | "redacted_thinking":
                    self.reasoning.append(as_text(block.get("thinking")) or "")
                    thoughts.append(block)
                case "tool_use":
                    self.calls.append(_call_in(block))
        return thoughts

    def _open(self, index: int | None, start: Json) -> bool:
        if index != (opened := len(self._by_index)):
            # Clients append each block to a list, and then look it up there by its index.
            self.defect("block-index-wrong", f"block {opened} has the index {index}")
        kind = start.get("type")
        if kind in ("text", "thinking"):
            self._require(start, "content_block_start", **{kind: str})
        self._blocks.append(block := _Block(start))
        self._by_index[index] = block
        return kind == "tool_use" or bool(start.get("text") or start.get("thinking"))

    def _extend(self, index: int | None, delta: Json) -> bool:
        name = str(delta.get("type"))
        if name not in _DELTAS:
            return False
        kind, key = _DELTAS[name]
        block = self._block_at(index, name)
        if block and block.start.get("type") != kind:
            has = excerpt(str(block.start.get("type")))
            self.defect("delta-in-wrong-block", f"a {name} came for block {index}, a {has} block")
        # The fault is already reported. Keeping the piece avoids a second finding, a wrong answer.
        if block is None or block.start.get("type") != kind:
            alike = (old for old in reversed(self._blocks) if old.start.get("type") == kind)
            if (block := next(alike, None)) is None:
                self._blocks.append(block := _Block({"type": kind}, is_open=False))
        block.pieces.setdefault(key, []).append(piece := as_text(delta.get(key)) or "")
        return bool(piece) and key != "signature"

    def _block_at(self, index: int | None, event: str) -> _Block | None:
        if index not in self._by_index:
            self.defect("block-not-opened", f"a {event} came for block {index}, which never began")
        return self._by_index.get(index)

    def _require(self, holder: Json, event: str, **types: type) -> None:
        for key in (key for key, kind in types.items() if not isinstance(holder.get(key), kind)):
            self.defect("event-incomplete", f"{event} has no {key}")

    def _note_end(self, holder: Json, usage: object) -> None:
        self._stop_reason = as_text(holder.get("stop_reason")) or self._stop_reason
        if explanation := as_text(as_dict(holder.get("stop_details")).get("explanation")):
            self.refusal = [explanation]
        self._usage |= given(as_dict(usage))

    def _settle_finish_reason(self) -> None:
        reason = self._stop_reason
        if reason and reason not in _FINISH_REASONS:
            self.defect("finish-reason-invalid", f"stop_reason is {excerpt(reason)!r}")
        # Agents run a call only on this reason, whether or not the call was forced.
        elif self.calls and reason == "end_turn":
            self.defect("tool-finish-wrong", "a tool_use block came with stop_reason 'end_turn'")
        self.reply.finish_reason = _FINISH_REASONS.get(reason or "", reason)


def _call_in(block: Json) -> ToolCall:
    call_id, name = (as_text(block.get(key)) or "" for key in ("id", "name"))
    arguments = as_text(block.get("partial_json")) or dumps(block.get("input", {}))
    return ToolCall(call_id, "function", name, arguments)


def _usage_in_chat(usage: Json) -> Json | None:
    """Convert usage to chat's form. Here `input_tokens` excludes cache reads and writes."""
    if not usage:
        return None
    counts: Json = {
        "prompt_tokens": sum(as_count(usage.get(key)) or 0 for key in _INPUT_COUNTS),
        "completion_tokens": usage.get("output_tokens"),
    }
    if "cache_read_input_tokens" in usage:
        counts["prompt_tokens_details"] = {"cached_tokens": usage["cache_read_input_tokens"]}
    return counts


class Messages(Protocol):
    name = "messages"
    path = "/messages"
    reader = MessagesReader
    lacks = frozenset(("max_completion_tokens", "n", "seed", "min_p", "frequency_penalty"))

    def headers(self, key: str | None) -> dict[str, str]:
        return given({"anthropic-version": "2023-06-01", "x-api-key": key or None})

    def thinking_fields(self, enabled: bool | None, effort: str | None) -> Json:
        switch = None if enabled is None else {"type": "enabled" if enabled else "disabled"}
        return given({"thinking": switch, "reasoning_effort": effort})

    def body(self, request: Request) -> Json:
        return to_body(request)

    def request(self, body: Json) -> Request:
        return to_request(body)
