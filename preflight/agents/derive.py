"""Derive a profile from a capture of a client's requests, or from a request log."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import orjson

from ..config.secrets import is_secret_name
from ..errors import UsageError
from ..evals.request_log import STORED_PROMPT, LoggedRequest, RequestLog
from ..generate.json_paths import JsonPath, at, walk
from ..generate.parts import is_the_models, items_key, round_starts
from ..wire.protocols import PROTOCOLS
from ..wire.request import Request, ToolCall, Turn
from ..wire.untrusted import Json, as_dict, as_dicts, as_text, dumps
from .masking import Masker, result_kind
from .profile import EACH, SLOT, Profile, slot

MOST_REQUESTS = 2000
_MOST_SHAPES = 4
# Logs add these beside a body's own fields. An MCP server's address is not ours to send.
_NOT_SENT = re.compile(
    r"model|model_group|messages|input|tools|headers|path|url|endpoint|call_type|extra_\w+|_.*"
    r"|litellm.*|proxy_server_request|secret_fields|provider_specific_header|api_\w+|mcp_servers"
    r"|timestamp|response|custom_id|request_id|method"
)
_ITEM_ORDER = {"reasoning": 0, "function_call": 2}

# A kind of request is its API and the names of its tools.
Kind = tuple[str, frozenset[str]]
Shapes = dict[str, dict[bytes, list[Json]]]


def derive_profile(path: Path, title: str) -> Profile:
    """Profile the commonest kind of request with tools, among the file's first 2,000 requests."""
    log = RequestLog(path)
    counts = Counter(map(_kind, islice(log, MOST_REQUESTS)))
    if not counts:
        why = log.describe_skipped() or "it is empty"
        raise UsageError(f"clients: {path} has no request to make a profile of: {why}")
    main = max(counts, key=lambda kind: (bool(kind[1]), counts[kind]))
    try:
        profile = _profile(title, (row for row in islice(log, MOST_REQUESTS) if _kind(row) == main))
        is_chained = STORED_PROMPT in log.skipped
        side = _side_requests(profile, main, islice(log, MOST_REQUESTS))
    except RecursionError:
        raise UsageError(f"clients: {path}: a request is nested too deeply") from None
    return replace(profile, side_requests=side, uses_previous_response_id=is_chained)


def plain_profile(api: str) -> Profile:
    """Return the profile of a client that sends only what the API's documentation asks for."""
    turns = [Turn("system", "." * 12000), Turn("user", ".")]
    turns += [Turn("assistant", "", [ToolCall("1", "function", "f", "{}")])]
    turns += [Turn("tool", ".", call_id="1"), Turn("assistant", "."), Turn("user", ".")]
    tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
    body = PROTOCOLS[api].body(Request({"tools": [tool]}).with_turns(turns))
    for item in body.get("input", ()):
        if item.get("role") == "assistant":
            said = {"type": "output_text", "text": ".", "annotations": []}
            item |= {"type": "message", "id": "msg_00000000", "status": "completed"}
            item["content"] = [said]
    masker, shapes = Masker(), Shapes()
    for said_items, heard in _rounds(_items(body)):
        _note_round(shapes, masker, said_items, heard)
    return replace(_head("A plain client", api, body, masker), turns=_listed(shapes))


def shared_length(one: str, other: str) -> int:
    """Return how many characters two texts have in common at their start."""
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _kind(logged: LoggedRequest) -> Kind:
    return logged.api, frozenset(logged.request.tool_names)


def _profile(title: str, requests: Iterator[LoggedRequest]) -> Profile:
    first = before = next(requests)
    masker, newest, older = Masker(), Shapes(), Shapes()
    head = _head(title, first.api, first.body, masker)
    changes, pairs = dict[JsonPath, list[int]](), 0
    for logged in (row for rows in ([first], requests) for row in rows):
        rounds = _rounds(_items(logged.body))
        is_next = _continues(before, logged)
        # A client may mark its newest turn, so that one is the best example.
        for index in range(max(0, len(rounds) - (1 if is_next else 50)), len(rounds)):
            _note_round(newest if index == len(rounds) - 1 else older, masker, *rounds[index])
        if is_next:
            pairs += 1
            for place, offset in _differences(before, logged):
                changes.setdefault(place, []).append(offset)
        before = logged
    head = replace(head, headers=masker.headers(_headers(first.row)), query=_query(first.row))
    for place, offsets in changes.items():
        if len(offsets) > pairs / 2:
            _mark_changing(head, place, min(offsets), first)
    turns = plain_profile(first.api).turns | _listed(older) | _listed(newest)
    return replace(head, turns=turns)


def _head(title: str, api: str, body: Json, masker: Masker) -> Profile:
    fields = {}
    for key, value in body.items():
        if key in ("system", "instructions"):
            fields[key] = masker.turn(value)
        elif key == "tool_choice" and isinstance(value, dict):
            fields[key] = orjson.loads(
                re.sub(r'(?<="name":")[^"]*', slot("tool"), dumps(masker.field(key, value)))
            )
        elif not (_NOT_SENT.fullmatch(key) or (is_secret_name(key) and key.endswith("token"))):
            fields[key] = masker.field(key, value)
    items = _items(body)
    opening = masker.turn(items[: (round_starts(items) or [len(items)])[0]])
    opening = _with_question([item for item in opening if EACH not in item])
    tools = [masker.tool(tool) for tool in as_dicts(body.get("tools")) if tool.get("type") != "mcp"]
    return Profile(title, api, fields=fields, tools=tools, opening=opening)


def _side_requests(profile: Profile, main: Kind, requests: Iterable[LoggedRequest]) -> list[Json]:
    """Return one request of each kind that the same program sent with none of its usual tools."""
    program, found = profile.headers.get("user-agent"), dict[Kind, Json]()
    for logged in requests if program and profile.tools else ():
        api, names = kind = _kind(logged)
        if kind in found or kind == main or api != profile.api or names & main[1]:
            continue
        if Masker().headers(_headers(logged.row)).get("user-agent") == program:
            side = _head("", api, logged.body, Masker())
            found[kind] = side.fields | {items_key(logged.body): side.opening}
            found[kind] |= {"tools": side.tools} if side.tools else {}
            # A forced call would name our own tool, which a side request does not have.
            if slot("tool") in dumps(side.fields):
                del found[kind]["tool_choice"]
    return list(found.values())[:_MOST_SHAPES]


def _items(body: Json) -> list[Json]:
    items = body[items_key(body)]
    return [{"role": "user", "content": items}] if isinstance(items, str) else as_dicts(items)


def _rounds(items: list[Json]) -> list[tuple[list[Json], list[Json]]]:
    """Return each of the model's turns, with what the client sent after it."""
    rounds = []
    for start, end in pairwise([*round_starts(items), len(items)]):
        said = [*filter(is_the_models, items[start:end])]
        # These items come back in the order that the serve chose, which is not the client's shape.
        said.sort(key=lambda item: _ITEM_ORDER.get(str(item.get("type")), 1))
        rounds.append((said, items[start + len(said) : end]))
    return rounds


def _note_round(shapes: Shapes, masker: Masker, said: list[Json], heard: list[Json]) -> None:
    own, theirs = masker.turn(said), masker.turn(heard)
    written = dumps(own)
    has_calls, has_words = slot("call_id") in written, written.count(slot("said")) == 1
    if has_calls and slot("result") in dumps(theirs):
        kinds = {"calls_with_words" if has_words else "calls": own, result_kind(theirs): theirs}
        if written.count(slot("said")) > 1:
            del kinds["calls"]
    elif has_words and not has_calls and theirs and slot("result") not in dumps(theirs):
        kinds = {"answer": own, "user": _with_question(theirs)}
    else:
        return
    for kind, shape in kinds.items():
        known = shapes.setdefault(kind, {})
        key = re.sub(rb" \d+", b"", orjson.dumps(shape, option=orjson.OPT_SORT_KEYS))
        if len(known) < _MOST_SHAPES:
            known.setdefault(key, shape)


def _listed(shapes: Shapes) -> dict[str, list[list[Json]]]:
    listed = {kind: list(known.values()) for kind, known in shapes.items()}
    for kind in listed.keys() & {"calls", "calls_with_words", "answer"}:
        # A turn in which the model did not think shows nothing of how thoughts go back.
        listed[kind] = [max(listed[kind], key=lambda shape: "thought" in dumps(shape))]
    return listed


def _with_question(items: list[Json]) -> list[Json]:
    """Put our question in the place of the user's last text."""
    places = [
        path
        for path, value in walk(items)
        if path and path[-1] in ("content", "text") and isinstance(value, str)
        if at(items, path[:1]).get("role") == "user"
    ]
    if not places:
        return [*items, {"role": "user", "content": slot("question")}]
    at(items, places[-1][:-1])[places[-1][-1]] = slot("question")
    return items


def _continues(before: LoggedRequest, after: LoggedRequest) -> bool:
    old, new = (
        [turn.text for turn in logged.request.turns if turn.role == "user"][:1]
        for logged in (before, after)
    )
    return old == new and len(after.request.turns) > len(before.request.turns)


def _head_strings(logged: LoggedRequest) -> dict[JsonPath, str]:
    """Return the strings that precede the conversation, by their place in a profile."""
    body, items = logged.body, _items(logged.body)
    head = {
        "fields": {key: value for key, value in body.items() if not _NOT_SENT.fullmatch(key)},
        "headers": {name.lower(): value for name, value in _headers(logged.row).items()},
        "opening": items[: (round_starts(items) or [len(items)])[0]],
    }
    return {path: value for path, value in walk(head) if isinstance(value, str)}


def _differences(before: LoggedRequest, after: LoggedRequest) -> Iterator[tuple[JsonPath, int]]:
    old = _head_strings(before)
    for place, text in _head_strings(after).items():
        if old.get(place, text) != text:
            yield place, shared_length(old[place], text)


def _mark_changing(profile: Profile, place: JsonPath, offset: int, first: LoggedRequest) -> None:
    """Make a string of the profile change with each request, from about this offset."""
    try:
        holder = at(vars(profile), place[:-1])
        masked, original = holder[place[-1]], _head_strings(first)[place]
    except (LookupError, TypeError):
        return  # That part is not in the profile.
    if not isinstance(masked, str):
        return
    if masked.startswith("{{text "):
        rest = max(0, len(original) - offset - 8)
        masked = slot("text", offset) + slot("new", 8) + slot("text", rest)
    elif slots := [found for found in SLOT.finditer(masked) if found[1] in ("id", "uuid")]:
        # In a line of keys and values, count the values that come before the change.
        found = slots[min(max(0, original.count("=", 0, offset) - 1), len(slots) - 1)]
        masked = masked[: found.start()] + slot("new", int(found[2] or 32)) + masked[found.end() :]
    holder[place[-1]] = masked


def _wrappers(row: Json) -> list[Json]:
    return [row, as_dict(row.get("request")), as_dict(row.get("proxy_server_request"))]


def _headers(row: Json) -> Json:
    return next(filter(None, (as_dict(holder.get("headers")) for holder in _wrappers(row))), {})


def _query(row: Json) -> str:
    """Keep only switches, since a query may hold a key."""
    urls = (as_text(holder.get(key)) for holder in _wrappers(row) for key in ("path", "url"))
    query = next(filter(None, urls), "").partition("?")[2]
    return urlencode([pair for pair in parse_qsl(query) if pair[1] in ("true", "false")])
