"""OpenAI's Responses."""

from ...config.secrets import Redactor
from .. import untrusted
from ..reply import Reply
from ..request import Request, ToolCall
from ..untrusted import Json, as_dict, as_dicts, as_text, dumps, excerpt
from .base import Protocol, Reader
from .responses_body import texts_in, to_body, to_request

_USAGE_IN_CHAT = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens_details": "completion_tokens_details",
}
_OPENINGS = ("response.created", "response.queued")
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesReader(Reader):
    """A stream is read by its deltas, as clients do. Its closing events have to agree with them."""

    def __init__(self, reply: Reply, redact: Redactor) -> None:
        super().__init__(reply, redact)
        self._by_item: dict[str, ToolCall] = {}
        self._thoughts: list[Json] = []
        # By id, the items that the stream has begun, and whether each has ended.
        self._is_done: dict[str, bool] = {}
        self._has_begun = self._has_ended = False

    def read_whole(self, body: Json) -> bool:
        items = as_dicts(body.get("output"))
        self.content = self.content or texts_in(items, "message")
        self.reasoning = self.reasoning or texts_in(items, "reasoning")
        self.refusal = self.refusal or texts_in(items, "message", "refusal")
        if not self.calls:
            for item in (item for item in items if item.get("type") == "function_call"):
                self.add_arguments(self._begin(item), item.get("arguments"))
        self._thoughts = self._thoughts or [e for e in items if e.get("type") == "reasoning"]
        self.reply.response_id = as_text(body.get("id"))
        usage = as_dict(body.get("usage"))
        self.note_usage({_USAGE_IN_CHAT.get(key, key): value for key, value in usage.items()})
        self.reply.finish_reason = self._finish_reason(body)
        return isinstance(body.get("output"), list)

    def read_event(self, event: Json) -> bool:
        delta, item = as_text(event.get("delta")), as_dict(event.get("item"))
        is_call = item.get("type") == "function_call"
        self._follow_order(event, item)
        match event.get("type"):
            case "response.output_text.delta" if delta:
                self.content.append(delta)
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta" if delta:
                self.reasoning.append(delta)
            case "response.refusal.delta" if delta:
                self.refusal.append(delta)
            case "response.output_item.added" if is_call:
                self._begin(item)
            case "response.function_call_arguments.delta" if delta:
                self.add_arguments(self._call_of(event.get("item_id")), delta)
            case "response.output_item.done" if is_call:
                call = self._by_item.get(_key(item)) or self._begin(item)
                if not call.raw_arguments:
                    self.add_arguments(call, item.get("arguments"))
                closed = ToolCall(raw_arguments=as_text(item.get("arguments")) or "")
                if call.arguments not in (None, closed.arguments):
                    what = f"the deltas spell {call}, and output_item.done {closed.raw_arguments!r}"
                    self._contradiction(what)
                return False
            case "response.output_item.done" if item.get("type") == "reasoning":
                self._thoughts.append(item)
                return False
            case "error":
                self.fail("error-inside-200", "HTTP 200, then", dumps(event))
                return False
            case kind if kind in _ENDS:
                self._end(as_dict(event.get("response")))
                return False
            case _:
                return False
        return True

    def end_stream(self) -> None:
        if not self._has_ended:
            what = "the stream ended with no response.completed"
            self.fail("stream-cut", what, self.reply.raw[-100:])

    def publish(self) -> None:
        super().publish()
        self.keep_thoughts(self._thoughts)

    def _follow_order(self, event: Json, item: Json) -> None:
        kind = excerpt(str(event.get("type")), 60)
        if not kind.startswith("response.") or kind == "response.failed":
            return
        if self._has_ended or not (self._has_begun or kind in _OPENINGS):
            when = "after the last event" if self._has_ended else "before response.created"
            self.defect("event-order-wrong", f"{kind} came {when}")
        self._has_begun = True
        if kind in ("response.output_item.added", "response.output_item.done"):
            self._is_done[_key(item)] = kind.endswith("done")
        elif kind.endswith(".delta"):
            named = as_text(event.get("item_id"))
            if not self._is_done or (named and named not in self._is_done):
                self.defect("block-not-opened", f"{kind} came for an item that was never added")

    def _contradiction(self, what: str) -> None:
        self.defect("stream-contradicts-itself", excerpt(self.redact(what), 300))

    def _compare_with(self, response: Json) -> None:
        """Allow small differences, since engines parse the whole text again for the last event."""
        items = as_dicts(response.get("output"))
        ids = [item.get("call_id") for item in items if item.get("type") == "function_call"]
        text = "".join(self.content).strip()
        if len(ids) < len(self.calls):
            self._contradiction(
                f"{len(self.calls)} calls were streamed, and it ends with {len(ids)}"
            )
        elif text and not ids and not "".join(texts_in(items, "message")).strip():
            self._contradiction(f"{text!r} was streamed, and the final response has no text")
        elif any(call.id not in ids for call in self.calls):
            self.defect("call-id-changed", "a streamed call_id is not in the final response")
        if not all(self._is_done.values()):
            self.defect("block-not-closed", "an item got no response.output_item.done")
        elif len(ids) > len(self.calls) == 0:
            self.defect("block-not-opened", "a call is in the final response, and in no event")

    def _end(self, response: Json) -> None:
        self._has_ended = True
        if not response.get("id"):
            self.defect("event-incomplete", "the last event's response has no id")
        if message := untrusted.error_message(response):
            self.fail("error-inside-200", "HTTP 200, then", message)
        if response.get("status") == "completed":
            self._compare_with(response)
        self.read_whole(response)

    def _begin(self, item: Json) -> ToolCall:
        call_id, name = (as_text(item.get(key)) or "" for key in ("call_id", "name"))
        self.calls.append(call := ToolCall(call_id, "function", name))
        self._by_item[_key(item)] = call
        return call

    def _call_of(self, item_id: object) -> ToolCall:
        known = self._by_item.get(str(item_id))
        return known or (self.calls[-1] if self.calls else self._begin({"id": item_id}))

    def _finish_reason(self, response: Json) -> str | None:
        status = as_text(response.get("status"))
        if status == "completed":
            return "tool_calls" if self.calls else "refusal" if self.refusal else "stop"
        if status == "incomplete":
            why = as_text(as_dict(response.get("incomplete_details")).get("reason"))
            return "length" if why in (None, "max_output_tokens") else why
        return status


class Responses(Protocol):
    name = "responses"
    path = "/responses"
    reader = ResponsesReader
    lacks = frozenset(("max_completion_tokens", "stop", "n", "frequency_penalty"))
    smallest_cap = 16

    def body(self, request: Request) -> Json:
        return to_body(request)

    def request(self, body: Json) -> Request:
        return to_request(body)


def _key(item: Json) -> str:
    return str(item.get("id") or item.get("call_id"))
