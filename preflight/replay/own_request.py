"""Read a request of the user's own: a JSON body, or one row of a log."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..audit.entry import Entry, NotTheServesError
from ..audit.rows import Row, named_rows
from ..config.nesting import require_sendable
from ..config.secrets import is_secret_name
from ..errors import UsageError
from ..evals.request_log import body_in, require_whole
from ..wire.protocols import PROTOCOLS
from ..wire.request import Request
from ..wire.untrusted import Json

_ROW_NAME = re.compile(r"(?s)(.+?):\d+(?::\d+)?")
# These say who asked, or where a router should send the request. No serve needs them.
_PRIVATE = re.compile(
    r"user|metadata|safety_identifier|api_base|base_url|headers|extra_(?:body|headers|query)"
    r"|litellm_\w+|proxy_server_request|secret_fields|provider_specific_header"
)
# In a row that has no wrapper around its body, these belong to the log.
_OF_A_LOG = re.compile(
    r"(?:request_|custom_)?id|response_headers|error\w*|status(?:_code)?"
    r"|url|path|method|endpoint|call_type|model_group|backend|replica|upstream|cache_hit"
    r"|@?timestamp|time|ts|(?:start|end)(?:_time|Time)?|created(?:_at)?"
)


@dataclass(frozen=True)
class OwnRequest:
    name: str
    body: Json
    api: str
    route: str | None
    left_out: list[str]
    # What was wrong with its logged reply, and the backend that gave that reply.
    logged_faults: list[str]
    backend: str | None


def file_of(name: Path | str) -> Path:
    """Return the file that FILE, FILE:LINE or FILE:LINE:N names."""
    row = _ROW_NAME.fullmatch(str(name))
    return Path(row[1] if row and not Path(name).exists() else name)


def is_own_request(name: Path | str) -> bool:
    """Return whether the name is a row, or a file that is not one of our results."""
    path = file_of(name)
    if not path.is_file():
        return False
    if path != Path(name):
        return True
    with suppress(OSError, UsageError):
        first = next(named_rows(path, lambda *_: None), None)
        return first is not None and "schema_version" not in first.fields
    return False


def open_request(name: Path | str, apis: Sequence[str]) -> OwnRequest:
    """`apis` are those that the serve is known to be asked by, and settle an unclear body."""
    row = _row_named(name)
    entry, api, faults = Entry(row.fields), None, []
    with suppress(ValueError):
        api = entry.api()
    with suppress(ValueError, NotTheServesError):
        faults = [fault.code for fault in entry.faults()]
    faults += filter(None, [entry.refusal])
    is_flat = body_in(row.fields).keys() >= row.fields.keys()
    body = {k: v for k, v in entry.body.items() if not (is_flat and _OF_A_LOG.fullmatch(k))}
    private = [
        key
        for key, value in body.items()
        if _PRIVATE.fullmatch(key) or (isinstance(value, str) and is_secret_name(key))
    ]
    body = {key: value for key, value in body.items() if key not in private and value is not None}
    try:
        api = api or _api_of_plain_input(body, apis)
        require_whole(body, api)
        require_sendable(body)
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
    is_for_messages = "messages" in apis and "chat" not in apis
    if api == "chat" and (entry.came_as_messages or is_for_messages):
        api, body = "messages", PROTOCOLS["messages"].body(Request(body))
    left_out = [key for key in private if key != "extra_body"]
    return OwnRequest(str(name), body, api, entry.route, left_out, faults, entry.backend)


def _api_of_plain_input(body: Json, apis: Sequence[str]) -> str:
    if "input" not in body:
        raise ValueError(f"it is not a request of any API: {', '.join(PROTOCOLS)}")
    for api in apis:
        if api in ("responses", "embeddings"):
            return api
    raise ValueError("a plain `input` fits both responses and embeddings; choose one with `api`")


def _row_named(name: Path | str) -> Row:
    path = file_of(name)
    rows = named_rows(path, lambda *_: None)
    if path == Path(name):
        first, *others = islice(rows, 2)
        if others:
            raise UsageError(f"{path} has several rows; name one, as in {others[0].name}")
        return first
    wanted = str(Path(name))
    if (row := next((row for row in rows if row.name == wanted), None)) is None:
        raise UsageError(f"{name}: no row that can be read starts there")
    return row
