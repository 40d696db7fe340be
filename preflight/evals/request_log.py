"""Read a log of real requests, in any conversation API's body and any common wrapper."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError, suggest
from ..wire.protocols import PROTOCOLS
from ..wire.request import Request
from ..wire.untrusted import Json, as_dict, as_dicts, as_text, dumps, excerpt
from .lines import parsed, placed_rows

# LiteLLM's spend logs, OpenAI's and Anthropic's batch files, and gateways keep the body here.
_WRAPPERS = ("proxy_server_request", "request", "body", "params")
_PROMPT_KEYS = {"messages", "input", "prompt", "query"}
# A row may name its API in these keys, by a path or by LiteLLM's name for the call.
_API_KEYS = ("url", "path", "endpoint", "call_type")
_OTHER_APIS = ("embedding", "rerank", "moderation", "generation", "speech", "transcription", "mcp")
_MESSAGES_KEYS = {"system", "stop_sequences", "output_config", "output_format", "anthropic_version"}
_MESSAGES_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_RESPONSES_KEYS = {"instructions", "max_output_tokens", "tools", "text", "reasoning", "store"}
_RESPONSES_KEYS |= {"stream", "temperature", "previous_response_id"}
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TYPES: dict[str, tuple[type, ...]] = {
    "tools": (list,),
    "tool_choice": (str, dict),
    "parallel_tool_calls": (bool,),
    "response_format": (dict,),
    "stream": (bool,),
    "stop": (str, list),
    "stop_sequences": (list,),
    "system": (str, list),
    "instructions": (str,),
    "reasoning_effort": (str,),
    "chat_template_kwargs": (dict,),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), (int, float)),
}
_ITEM_TYPES = {"tools": dict, "stop": str, "stop_sequences": str, "messages": dict}
_LITELLM_CUTS = ('"redacted-by-litellm"', "(litellm_truncated ")
STORED_PROMPT = "part of its prompt was stored on the server"
_PLACES_NAMED = 3
_MOST_ROUTES = 100


@dataclass(frozen=True)
class LoggedRequest:
    # This is where the row starts in its file, such as "line 12".
    place: str
    route: str | None
    # The request is in chat's fields, and `api` names the API that it was logged in.
    api: str
    request: Request
    # The whole row may also hold the reply, and credentials.
    row: Json

    @property
    def body(self) -> Json:
        """Return the body in its API's own form."""
        return _body_in(self.row)


class RequestLog:
    """Iterating reads the file one row at a time, and counts the rows that can't be used."""

    def __init__(self, path: Path, route: str | None = None) -> None:
        self.path, self.route = path, route
        self.skipped = Counter[str]()
        self._places: dict[str, list[str]] = {}

    def __iter__(self) -> Iterator[LoggedRequest]:
        self.skipped, self._places = Counter(), {}
        routes = set[str]()
        for place, row in placed_rows(self.path):
            if "expect" in row:
                raise UsageError(f"{self.path}: {place}: every row needs `expect`, or none")
            body = _body_in(row)
            route = as_text(row.get("model_group") or body.get("model") or row.get("model"))
            if route and (route == self.route or len(routes) < _MOST_ROUTES):
                routes.add(route)
            if self.route not in (None, route):
                continue
            try:
                api = _api_of(row, body)
                request = _request_in(body, api)
            except ValueError as error:
                self.skip(place, str(error))
            else:
                yield LoggedRequest(place, route, api, request, row)
        if self.route is not None and self.route not in routes:
            known = suggest(self.route, [excerpt(route, 60) for route in sorted(routes)])
            known = known if routes else "no row has a `model_group` or a `model`"
            raise UsageError(f"`route`: {self.path} has no row for {self.route}; {known}")

    def skip(self, place: str, reason: str) -> None:
        """Count a row as unusable. The reason is printed, so it must not quote the row."""
        self.skipped[reason] += 1
        if self.skipped[reason] <= _PLACES_NAMED:
            self._places.setdefault(reason, []).append(place)

    def describe_skipped(self) -> str:
        reasons = []
        for reason, count in self.skipped.most_common():
            more = f" and {count - _PLACES_NAMED:,} more" if count > _PLACES_NAMED else ""
            reasons.append(f"{', '.join(self._places[reason])}{more}: {reason}")
        return "; ".join(reasons)


def _body_in(row: Json) -> Json:
    for value in filter(None, map(row.get, _WRAPPERS)):
        # A database export holds the body as JSON text, and a gateway may wrap it twice.
        wrapper = as_dict(parsed(value) if isinstance(value, str) else value)
        for body in (wrapper, as_dict(wrapper.get("body"))):
            if not _PROMPT_KEYS.isdisjoint(body):
                return _with_extra_body(body)
    if "model_parameters" not in row:
        return _with_extra_body(row)
    # LiteLLM's logging payload keeps every API's prompt in `messages`, apart from the parameters.
    prompt = row.get("messages")
    body = {"stream": row.get("stream")} | _with_extra_body(as_dict(row["model_parameters"]))
    if "responses" in (as_text(row.get("call_type")) or "") and not _is_chat(
        body | {"messages": prompt}
    ):
        return {"max_output_tokens": body.get("max_tokens")} | body | {"input": prompt}
    return body | {"messages": prompt}


def _with_extra_body(body: Json) -> Json:
    return body | as_dict(body["extra_body"]) if "extra_body" in body else body


def _api_of(row: Json, body: Json) -> str:
    """Raise ValueError if the row is not a request of a conversation API."""
    named = ""
    for path in filter(None, map(row.get, _API_KEYS)):
        named += (as_text(path) or "").partition("?")[0].rpartition("/")[2]
    if named and (other := next((api for api in _OTHER_APIS if api in named), None)):
        raise ValueError(f"it is not a conversation ({other})")
    if isinstance(body.get("messages"), list):
        return "messages" if _is_messages(body) and not _is_chat(body) else "chat"
    prompt = body.get("input")
    has_responses_keys = "responses" in named or not _RESPONSES_KEYS.isdisjoint(body)
    if as_dicts(prompt) or (isinstance(prompt, str) and has_responses_keys):
        return "responses"
    if prompt:
        raise ValueError("it has only a plain `input`, as an embedding request does")
    raise ValueError("it is not a chat, Messages or Responses request")


def _is_chat(body: Json) -> bool:
    """Return whether the body spells its tools or calls as only chat does."""
    return any("function" in tool for tool in as_dicts(body.get("tools"))) or any(
        "tool_calls" in message for message in as_dicts(body.get("messages"))
    )


def _is_messages(body: Json) -> bool:
    """Return whether the body has anything that only Messages has. Any other reads as chat."""
    if not _MESSAGES_KEYS.isdisjoint(body):
        return True
    for message in as_dicts(body["messages"]):
        for block in as_dicts(message.get("content")):
            if block.get("type") in _MESSAGES_BLOCKS:
                return True
    return "tools" in body and any("input_schema" in tool for tool in as_dicts(body["tools"]))


def _request_in(body: Json, api: str) -> Request:
    """Raise ValueError if the request can't be sent again as it was logged."""
    body = {key: value for key, value in body.items() if value is not None}
    for key, value in body.items():
        if key in _TYPES and not isinstance(value, _TYPES[key]):
            raise ValueError(f"`{key}` has the wrong type")
        if key in _ITEM_TYPES and type(value) is list and {*map(type, value)} - {_ITEM_TYPES[key]}:
            raise ValueError(f"an item of `{key}` has the wrong type")
        if key in _CAPS:
            if type(value) not in (int, float) or value % 1 or value < 1:
                raise ValueError(f"`{key}` is not a whole number above 0")
            body[key] = int(value)
    if api == "responses" and body.keys() & {"previous_response_id", "conversation", "prompt"}:
        raise ValueError(STORED_PROMPT)
    request = PROTOCOLS[api].request(body)
    if not (messages := request.fields["messages"]):
        raise ValueError("it has no messages")
    for message in messages:
        if not as_text(message.get("role")):
            raise ValueError("a message or input item has no role")
        if not isinstance(message.get("content") or "", (str, list)):
            raise ValueError("a message's `content` has the wrong type")
    written = dumps(messages)
    if "litellm" in written and any(mark in written for mark in _LITELLM_CUTS):
        raise ValueError("LiteLLM redacted or truncated its prompt")
    return request
