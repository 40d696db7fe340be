"""The optional features of a request, and the same request without each of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..send.target import Target
from ..wire.request import REASONING_KEYS, Request, Turn, image_in
from ..wire.untrusted import Json

TOOLS = "tools"
# These fields have a feature of their own below, or are no feature.
_HANDLED = {
    *("model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens"),
    *("tools", "tool_choice", "response_format", "temperature", "top_p", "top_logprobs"),
}
_NAMES = {"stop": "a stop string", "logprobs": "logprobs"}


def features_of(request: Request, target: Target) -> dict[str, Request]:
    """Return the name of each feature, with a request that lacks it and asks for the same."""
    found = dict([*_in_fields(request, target), *_in_messages(request)])
    return {name: other for name, other in found.items() if other.fields != request.fields}


def _in_fields(request: Request, target: Target) -> Iterator[tuple[str, Request]]:
    fields, change = request.fields, request.with_fields
    if request.format:
        kind = "json_schema" if request.format.schema else "json_object"
        yield f"a response_format of type {kind}", change({"response_format": None})

    on, off = (target.request([], stream=False, thinking=mode).fields for mode in (True, False))
    switch = {key for key in on | off if on.get(key) != off.get(key)} - _HANDLED
    if all(fields.get(key) == off.get(key) for key in switch):
        cap = request.max_tokens and request.max_tokens + target.thinking_room(None, thinks=True)
        yield (
            "thinking turned off",
            change({key: on.get(key) for key in switch} | {"max_tokens": cap}),
        )
    elif target.thinks or all(fields.get(key) == on.get(key) for key in switch):
        yield "thinking", change({key: off.get(key) for key in switch})

    yield TOOLS, change(dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls")))
    if (choice := request.tool_choice) != "auto":
        name = f"tool_choice {choice}" if isinstance(choice, str) else "a named tool_choice"
        yield name, change({"tool_choice": None})
    if not request.is_greedy:
        yield "a temperature above 0", change({"temperature": 0, "top_p": None})
    for key in sorted(fields.keys() - _HANDLED - switch - target.no_cache.keys()):
        dependent = {"top_logprobs": None} if key == "logprobs" else {}
        yield _NAMES.get(key, f"the field {key}"), change({key: None} | dependent)
    if request.stream:
        yield "a stream", change({"stream": False, "stream_options": None})
    else:
        yield "no stream", change({"stream": True, "stream_options": {"include_usage": True}})


def _in_messages(request: Request) -> Iterator[tuple[str, Request]]:
    edits: dict[str, Callable[[Json], Json]] = {
        "an image": _without_images,
        "content as parts": _as_string,
        "non-ASCII text in a tool's result": _ascii_result,
        "reasoning in an earlier turn": _without_reasoning,
    }
    for name, edit in edits.items():
        yield name, request.with_fields({"messages": [*map(edit, request.messages)]})
    # The system text moves into the user's message, so the prompt keeps its facts and its length.
    if [turn.role for turn in request.turns[:2]] in (["system", "user"], ["developer", "user"]):
        system, user = request.turns[:2]
        merged = with_prefix(user, f"{system.text}\n\n").message
        messages = [merged, *request.messages[2:]]
        yield f"a {system.role} message", request.with_fields({"messages": messages})


def with_prefix(turn: Turn, text: str) -> Turn:
    if isinstance(turn.content, str):
        return replace(turn, content=text + turn.content)
    return replace(turn, content=[{"type": "text", "text": text}, *turn.content])


def _without_images(message: Json) -> Json:
    parts = Turn.of(message).parts
    kept = [part for part in parts if not image_in(part)]
    return message | {"content": kept} if kept != parts else message


def _as_string(message: Json) -> Json:
    turn = Turn.of(message)
    is_text = isinstance(turn.content, list) and all("text" in part for part in turn.parts)
    return message | {"content": turn.text} if is_text else message


def _ascii_result(message: Json) -> Json:
    turn = Turn.of(message)
    if turn.role != "tool" or turn.text.isascii():
        return message
    return message | {"content": turn.text.encode("ascii", "ignore").decode()}


def _without_reasoning(message: Json) -> Json:
    dropped = (*REASONING_KEYS, "thinking_blocks")
    return {key: value for key, value in message.items() if key not in dropped}
