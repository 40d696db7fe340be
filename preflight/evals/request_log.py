"""Read a log of real requests, in any conversation API's body and any common wrapper."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError, suggest
from ..wire.protocols import PROTOCOLS
from ..wire.protocols.base import without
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
_STORED_PARTS = ("previous_response_id", "conversation", "prompt")
_PROMPT_PARTS = ("messages", "system", "input", "instructions", "prompt")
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
        return body_in(self.row)


class RowFilter:
    """Selects the rows of one route, and counts those that can't be used."""

    def __init__(self, route: str | None = None) -> None:
        self.route = route
        self.skipped = Counter[str]()
        self._places: dict[str, list[str]] = {}
        self._routes = set[str]()

    def selects(self, route: str | None) -> bool:
        if route and (route == self.route or len(self._routes) < _MOST_ROUTES):
            self._routes.add(route)
        return self.route in (None, route)

    def require_route(self, source: object) -> None:
        """Refuse a route that none of the rows had."""
        if self.route is not None and self.route not in self._routes:
            known = suggest(self.route, [excerpt(route, 60) for route in sorted(self._routes)])
            known = known if self._routes else "no row has a `model_group` or a `model`"
            raise UsageError(f"`route`: {source} has no row for {self.route}; {known}")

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


class RequestLog(RowFilter):
    """Iterating reads the file one row at a time."""

    def __init__(self, path: Path, route: str | None = None) -> None:
        super().__init__(route)
        self.path = path

    def __iter__(self) -> Iterator[LoggedRequest]:
        self.skipped, self._places = Counter(), {}
        for place, row in placed_rows(self.path):
            if "expect" in row:
                raise UsageError(f"{self.path}: {place}: every row needs `expect`, or none")
            body = body_in(row)
            if not self.selects(route := route_of(row, body)):
                continue
            try:
                api = api_of(row, body)
                require_whole(body, api)
                request = request_in(body, api)
            except ValueError as error:
                self.skip(place, str(error))
            else:
                yield LoggedRequest(place, route, api, request, row)
        self.require_route(self.path)


def route_of(row: Json, body: Json) -> str | None:
    return as_text(row.get("model_group") or body.get("model") or row.get("model"))


def is_cut_by_litellm(written: str) -> bool:
    return "litellm" in written and any(mark in written for mark in _LITELLM_CUTS)


def body_in(row: Json) -> Json:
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
    if row.get("call_type") == "anthropic_messages" and "max_output_tokens" in body:
        # LiteLLM sent a Messages request on as Responses, and logged half of each.
        turns = PROTOCOLS["messages"].request({"messages": prompt}).fields["messages"]
        return PROTOCOLS["responses"].request(without(body, "include")).fields | {"messages": turns}
    return body | {"messages": prompt}


def _with_extra_body(body: Json) -> Json:
    return body | as_dict(body["extra_body"]) if "extra_body" in body else body


def api_named_in(row: Json) -> str:
    """Return the end of the row's path or its type of call, or "" if it has neither."""
    paths = filter(
        None, [*map(row.get, _API_KEYS), *map(as_dict(row.get("request")).get, _API_KEYS)]
    )
    return "".join([str(path).partition("?")[0].rpartition("/")[2] for path in paths])


def api_of(row: Json, body: Json) -> str:
    """Raise ValueError if the row is not a request of a conversation API."""
    named = api_named_in(row)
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


def request_in(body: Json, api: str) -> Request:
    """Raise ValueError if the body is not a valid request."""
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
    request = PROTOCOLS[api].request(body)
    if not (messages := request.fields["messages"]):
        raise ValueError("it has no messages")
    for message in messages:
        if not as_text(message.get("role")):
            raise ValueError("a message or input item has no role")
        if not isinstance(message.get("content") or "", (str, list)):
            raise ValueError("a message's `content` has the wrong type")
    return request


def require_whole(body: Json, api: str) -> None:
    """Raise ValueError if the log lacks part of the prompt, so that it can't be sent again."""
    if api == "responses" and any(body.get(key) is not None for key in _STORED_PARTS):
        raise ValueError(STORED_PROMPT)
    if is_cut_by_litellm(dumps([body.get(key) for key in _PROMPT_PARTS])):
        raise ValueError("LiteLLM redacted or truncated its prompt")
