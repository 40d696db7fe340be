"""A user's own file as a suite: cases, or a log of requests that expect nothing."""

import heapq
import random
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ...config.cases import Case
from ...config.fields import validate
from ...config.nesting import require_sendable
from ...errors import UsageError
from ...evidence.evals import EvalSample
from ...grade.expectation import describe
from ...wire.untrusted import Json, as_dict, as_dicts
from ..drift_prompts import MEASURING, PROMPTS
from ..lines import rows_in
from .base import Draw, Suite

_CASES, _LOGGED = 2000, 300
# Where the Batch API, gateways and LiteLLM's logs keep the body.
_WRAPPERS = ("body", "request", "proxy_server_request")
_CAPS = ("max_tokens", "max_completion_tokens")
# The rest is the tier's to say, or may hold a key or another address.
_KEPT = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "stream"),
    *(*_CAPS, "stop", "frequency_penalty", "presence_penalty"),
    *("reasoning_effort", "chat_template_kwargs", "structured_outputs"),
)


def suite_in(path: Path) -> Suite:
    """Its first row tells which it is."""
    if not path.is_file():
        raise UsageError(f"{path}: a suite must be a plain file, since it is read twice")
    if (first := next(rows_in(path), None)) is None:
        raise UsageError(f"{path}: it holds no rows")
    if "expect" in first[1]:
        return Suite(path.name, "cases", partial(_cases, path), _CASES)
    return Suite(path.name, "log", partial(_logged, path), _LOGGED)


def _cases(path: Path, draw: Draw, places: range) -> list[EvalSample]:
    samples, names = [], Counter[str]()
    for number, row in _drawn(path, draw.seed, places.stop, has_expect=True):
        place = f"{path}: line {number}"
        where = partial(_key_at, place)
        case = validate(Case, {"name": f"line {number}"} | _sendable(place, row), where)
        names[case.name] += 1
        samples.append(
            EvalSample(
                suite=path.name,
                id=case.name if names[case.name] == 1 else f"{case.name}, line {number}",
                opening=draw.openings.keep(tools=case.tools) if case.tools else None,
                request=case.request | {"messages": case.messages, "stream": case.stream},
                expect=case.expect.model_dump(mode="json", exclude_defaults=True),
                expected=describe(case.expect),
                repeats=case.repeats,
            )
        )
    return samples


def _logged(path: Path, draw: Draw, places: range) -> list[EvalSample]:
    """Each is asked twice, since only the control's own changes of mind can be the measure."""
    samples: list[EvalSample] = []
    for number, body in _drawn(path, draw.seed, places.stop, has_expect=False):
        kept = {key: body[key] for key in _KEPT if body.get(key) is not None}
        request = _sendable(f"{path}: line {number}", kept)
        for cap in request.keys() & _CAPS:
            if not isinstance(value := request[cap], int | float) or value % 1:
                raise UsageError(f"{path}: line {number}: {cap} is not a whole number")
            request[cap] = int(value)
        if len(samples) < PROMPTS:
            request |= MEASURING
        sample = EvalSample(suite=path.name, id=f"line {number}", request=request, repeats=2)
        sample.stratum = "with tools" if request.get("tools") else "without tools"
        if tools := as_dicts(sample.request.pop("tools", None)):
            sample.opening = draw.openings.keep(tools=tools)
        samples.append(sample)
    return samples


def _drawn(path: Path, seed: str, count: int, *, has_expect: bool) -> list[tuple[int, Json]]:
    """An even sample in one pass, of which a smaller one is the start. Only it is in memory."""
    rng = random.Random(seed)
    return heapq.nsmallest(count, _requests(path, has_expect), key=lambda _: rng.random())


def _requests(path: Path, has_expect: bool) -> Iterator[tuple[int, Json]]:
    for number, row in rows_in(path):
        bodies = [row] if has_expect else [row, *(as_dict(row.get(key)) for key in _WRAPPERS)]
        if (body := next(filter(_is_request, bodies), None)) is None:
            raise UsageError(
                f"{path}: line {number}: it is no chat request: expected `messages` with a role "
                "each, in the row or in its `body`"
            )
        if ("expect" in row) != has_expect:
            raise UsageError(f"{path}: line {number}: every row needs `expect`, or none")
        yield number, body


def _is_request(body: Json) -> bool:
    turns = body.get("messages")
    return bool(turns) and type(turns) is list and all("role" in as_dict(each) for each in turns)


def _sendable(place: str, row: Json) -> Json:
    try:
        require_sendable(row)
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    return row


def _key_at(place: str, keys: list[str]) -> str:
    return f"{place}: {'.'.join(keys)}" if keys else place
