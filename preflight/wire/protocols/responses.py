"""OpenAI's Responses."""

from collections.abc import Iterator
from dataclasses import asdict

from ...config.secrets import Redactor
from .. import untrusted
from ..reply import Reply
from ..request import Image, Request, Tool, ToolCall, Turn
from ..untrusted import Json, as_dict, as_dicts, as_text, dumps, excerpt
from .base import Protocol, Reader, given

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
        self.content = self.content or _texts(items, "message")
        self.reasoning = self.reasoning or _texts(items, "reasoning")
        if not self.calls:
            for item in (each for each in items if each.get("type") == "function_call"):
                self.add_arguments(self._begin(item), item.get("arguments"))
        self._thoughts = self._thoughts or [e for e in items if e.get("type") == "reasoning"]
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
        """Engines parse the whole text afresh for the last event, so small differences are many."""
        items = as_dicts(response.get("output"))
        ids = [each.get("call_id") for each in items if each.get("type") == "function_call"]
        text = "".join(self.content).strip()
        if len(ids) < len(self.calls):
            self._contradiction(
                f"{len(self.calls)} calls were streamed, and it ends with {len(ids)}"
            )
        elif text and not ids and not "".join(_texts(items, "message")).strip():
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
            return "tool_calls" if self.calls else "stop"
        if status == "incomplete":
            why = as_text(as_dict(response.get("incomplete_details")).get("reason"))
            return "length" if why in (None, "max_output_tokens") else why
        return status


class Responses(Protocol):
    name = "responses"
    path = "/responses"
    reader = ResponsesReader
    lacks = frozenset(("max_completion_tokens", "stop", "n", "frequency_penalty"))

    def body(self, request: Request) -> Json:
        body = request.common_fields
        body["input"] = [item for turn in request.turns for item in _items(turn)]
        body["max_output_tokens"] = request.max_tokens
        if request.tools:
            body["tools"] = [{"type": "function", **given(asdict(t))} for t in request.tools]
        body["tool_choice"] = choice = request.tool_choice
        if isinstance(choice, Tool):
            body["tool_choice"] = {"type": "function", "name": choice.name}
        if wanted := request.format:
            named = {"type": "json_schema", **given(asdict(wanted))}
            body["text"] = {"format": {"type": "json_object"} if wanted.schema is None else named}
        if request.reasoning_effort:
            body["reasoning"] = {"effort": request.reasoning_effort}
        return given(body)

    def request(self, body: Json) -> Request:
        said = body.get("input")
        items = [{"role": "user", "content": said}] if isinstance(said, str) else as_dicts(said)
        wanted = as_dict(as_dict(body.get("text")).get("format"))
        choice = body.get("tool_choice")
        return Request({}).with_fields(
            {
                "messages": [each for each in items if "role" in each],
                "tools": [{"function": tool} for tool in as_dicts(body.get("tools"))],
                "tool_choice": {"function": choice} if isinstance(choice, dict) else choice,
                "response_format": {"type": wanted.get("type"), "json_schema": wanted},
                "max_tokens": body.get("max_output_tokens"),
                "stream": body.get("stream"),
            }
        )


def _items(turn: Turn) -> Iterator[Json]:
    content: object = turn.content
    # An assistant's parts would have to be an output item, with the id that its serve gave it.
    if turn.role == "assistant":
        content = turn.text
    elif isinstance(turn.content, list):
        content = [*map(_part, turn.content)]
    yield from turn.thoughts
    if turn.reasoning and not turn.thoughts:
        thought = {"type": "reasoning_text", "text": turn.reasoning}
        yield {"type": "reasoning", "id": "rs_0", "summary": [], "content": [thought]}
    if turn.role == "tool":
        yield {"type": "function_call_output", "call_id": turn.call_id, "output": content}
    elif content or not turn.calls:
        yield {"role": turn.role, "content": content}
    for call in turn.calls:
        written = {"call_id": call.id, "name": call.name, "arguments": call.raw_arguments}
        yield {"type": "function_call", **written}


def _part(part: str | Image) -> Json:
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    return {"type": "input_text", "text": part}


def _texts(items: list[Json], kind: str) -> list[str]:
    chosen = (item for item in items if item.get("type") == kind)
    parts = (
        part for item in chosen for part in as_dicts(item.get("content") or item.get("summary"))
    )
    return [text for part in parts if (text := as_text(part.get("text")))]


def _key(item: Json) -> str:
    return str(item.get("id") or item.get("call_id"))
