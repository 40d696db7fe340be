"""Make a suite from a user's own file of cases, or from a log of requests."""

import heapq
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...config.cases import case_in
from ...config.images import read_images_into
from ...config.nesting import require_sendable
from ...errors import UsageError
from ...evidence.codes import finding
from ...evidence.document import Finding
from ...evidence.evals import EvalSample
from ...grade.expectation import describe
from ...wire.untrusted import Json
from ..drift_prompts import MEASURING, PROMPTS
from ..lines import placed_rows
from ..request_log import RequestLog
from .base import Draw, Suite

T = TypeVar("T")

_CASES, _LOGGED = 2000, 300
# Only these are sent. Sampling is the tier's, and an unknown field may hold a key or an address.
_SENT = {
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "stream"),
    *("max_tokens", "max_completion_tokens", "min_tokens", "stop", "verbosity"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("reasoning_effort", "chat_template_kwargs", "add_generation_prompt"),
    *("continue_final_message", "structured_outputs", "guided_json", "guided_regex"),
    *("guided_choice", "guided_grammar", "json_schema", "grammar", "regex", "ebnf"),
}
# These don't shape the answer, so leaving them out is not reported.
_BOOKKEEPING = {
    *("model", "model_group", "user", "metadata", "litellm_metadata", "store", "stream_options"),
    *("api_key", "api_base", "extra_body", "extra_headers", "timeout", "max_retries"),
    *("service_tier", "prompt_cache_key", "safety_identifier", "anthropic_version"),
    *("id", "request_id", "timestamp", "status", "response", "url", "path", "endpoint"),
}
_FIELD_NAME = re.compile(r"[a-z_]{1,40}")
_FIELDS_NAMED = 20


def suite_in(path: Path, route: str | None = None) -> Suite:
    """The file holds cases if its first row has `expect`, and is a log otherwise."""
    if not path.is_file():
        raise UsageError(f"{path}: a suite must be a plain file, since it is read twice")
    if (first := next(placed_rows(path), None)) is None:
        raise UsageError(f"{path}: it holds no rows")
    if "expect" in first[1]:
        return Suite(path.name, "cases", partial(_cases, path), _CASES)
    findings: list[Finding] = []
    write = partial(_logged, RequestLog(path, route), findings)
    return Suite(path.name, "log", write, _LOGGED, findings=findings)


def _cases(path: Path, draw: Draw, places: range) -> list[EvalSample]:
    samples, names = [], Counter[str]()
    for place, row in _drawn(_case_rows(path), draw.seed, places.stop):
        case = case_in(path, place, row)
        names[case.name] += 1
        samples.append(
            EvalSample(
                suite=path.name,
                id=case.name if names[case.name] == 1 else f"{case.name}, {place}",
                opening=draw.openings.keep(tools=case.tools) if case.tools else None,
                request=case.request | {"messages": case.messages, "stream": case.stream},
                expect=case.expect.model_dump(mode="json", exclude_defaults=True),
                expected=describe(case.expect),
                repeats=case.repeats,
            )
        )
    return samples


def _case_rows(path: Path) -> Iterator[tuple[str, Json]]:
    for place, row in placed_rows(path):
        if "expect" not in row:
            raise UsageError(f"{path}: {place}: every row needs `expect`, or none")
        yield place, row


def _logged(
    log: RequestLog, findings: list[Finding], draw: Draw, places: range
) -> list[EvalSample]:
    """Each request is asked twice, to measure how much the control's own answers vary."""
    samples: list[EvalSample] = []
    name, unsent = log.path.name, Counter[str]()
    for logged in _drawn(log, draw.seed, places.stop):
        fields = logged.request.fields
        request = {key: value for key, value in fields.items() if key in _SENT}
        try:
            require_sendable(request)
            _read_images(request["messages"], log.path.parent)
        except ValueError as error:
            log.skip(logged.place, str(error))
            continue
        left_out = sorted(fields.keys() - _SENT - _BOOKKEEPING)
        unsent.update({key if _FIELD_NAME.fullmatch(key) else "others": 1 for key in left_out})
        if len(samples) < PROMPTS:
            request |= MEASURING
        tools = request.pop("tools", None)
        sample = EvalSample(suite=name, id=logged.place, request=request, repeats=2)
        sample.stratum = "with tools" if tools else "without tools"
        sample.opening = draw.openings.keep(tools=tools) if tools else None
        samples.append(sample)
    if not samples:
        raise UsageError(f"{log.path}: no row can be used: {log.describe_skipped()}")
    findings.clear()
    if count := log.skipped.total():
        rows = "1 row was" if count == 1 else f"{count:,} rows were"
        findings.append(
            finding("log-left-out", f"{name}: {rows} skipped: {log.describe_skipped()}")
        )
    if unsent:
        listed = ", ".join(f"{key} ({rows:,})" for key, rows in unsent.most_common(_FIELDS_NAMED))
        more = f" and {len(unsent) - _FIELDS_NAMED:,} more" if len(unsent) > _FIELDS_NAMED else ""
        seen = f"{name}: fields that are not sent, of {len(samples):,} requests: {listed}{more}"
        findings.append(finding("log-left-out", seen))
    return samples


def _read_images(messages: list[Json], folder: Path) -> None:
    """Strangers may have written the requests, so they can't name files outside the folder."""
    try:
        read_images_into(messages, folder, confined=True)
    except ValueError:
        raise ValueError("its image is not a readable image file in the log's folder") from None


def _drawn(rows: Iterable[T], seed: str, count: int) -> list[T]:
    """Draw an even sample in one pass. A smaller sample is the start of a larger one."""
    rng = random.Random(seed)
    return heapq.nsmallest(count, rows, key=lambda _: rng.random())
