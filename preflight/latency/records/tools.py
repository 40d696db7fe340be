"""Convert other tools' results into rows with our own fields."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...wire.untrusted import Json, as_count, as_dict, as_dicts
from .cells import column_name, number
from .starts import moment

SPEND_COLUMNS = ("start_time", "completion_start_time", "end_time")
# In a row, False says that its source may log no failures at all.
HAS_STATUS = "_has_status"
_MS = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1, "s": 1000, "sec": 1000}
# A request that had run this many times as long as the slowest finished one had hung.
_HUNG = 2

# A reader returns None for a row that is not a measured request.
RowReader = Callable[[Json], Json | None]


@dataclass(frozen=True)
class BenchmarkRun:
    rows: list[Json]
    seconds: float | None = None
    dated: float | None = None
    concurrency: int | None = None


def row_reader(first: Json) -> RowReader | None:
    """Return a reader for another tool's log of one request a row, or None for our own."""
    if {"metadata", "metrics"} <= first.keys():
        return _aiperf
    return _SpendLog() if set(SPEND_COLUMNS[:2]) <= set(map(column_name, first)) else None


def runs_in(result: Json) -> list[Json]:
    """Return the whole runs that a result holds, or an empty list for any other file."""
    if "benchmarks" in result:
        return as_dicts(result["benchmarks"])
    return [result] if result.keys() & {"ttfts", "completed"} else []


def read_run(run: Json) -> BenchmarkRun:
    if "requests" in run and "ttfts" not in run:
        return BenchmarkRun(list(_guidellm(as_dict(run["requests"]))))
    if "ttfts" not in run:
        flags = "--save-detailed to vllm bench serve, or --output-details to SGLang's"
        raise ValueError(f"it has no single requests; pass {flags}")
    try:
        rows = list(_bench_serve(run))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"its arrays are not those of vllm bench serve: {error!r}") from None
    dated = None
    with contextlib.suppress(ValueError):
        # It names no zone, and is in the local time of the machine that ran it.
        dated = datetime.strptime(str(run.get("date")), "%Y%m%d-%H%M%S").astimezone().timestamp()
    seconds = number(run.get("duration"), "duration")
    concurrency = None
    # SGLang writes the rate as a bare Infinity, which is read as null.
    if run.get("request_rate", 0) in ("inf", None):
        concurrency = min(as_count(run.get("max_concurrency")) or len(rows), len(rows))
    return BenchmarkRun(rows, seconds if seconds > 0 else None, dated, concurrency)


def _bench_serve(run: Json) -> Iterator[Json]:
    """Read a vLLM or SGLang result. SGLang and older vLLM keep only the order of sending."""
    ttfts = run["ttfts"]
    columns = [run[key] for key in ("itls", "errors", "input_lens", "output_lens")]
    columns += [run.get(key) or [None] * len(ttfts) for key in ("start_times", "cached_tokens")]
    for ttft, gaps, error, prompt, output, start, cached in zip(ttfts, *columns, strict=True):
        yield ({"start": start} if run.get("start_times") else {}) | {
            "status": "error" if error or not ttft else "ok",
            "ttft_ms": number(ttft, "ttfts") * 1000 if ttft else None,
            "gaps_ms": [float(gap) * 1000 for gap in gaps or ()],
            "prompt_tokens": prompt,
            "cached_tokens": cached,
            "output_tokens": output,
        }


def _guidellm(requests: Json) -> Iterator[Json]:
    """Read GuideLLM's requests. An `incomplete` one counts only if it had hung."""
    successful = as_dicts(requests.get("successful"))
    slowest = max(map(_seconds_run, successful), default=0)
    hung = [
        r for r in as_dicts(requests.get("incomplete")) if _seconds_run(r) > _HUNG * slowest > 0
    ]
    for status, group in (("ok", successful), ("error", as_dicts(requests.get("errored")) + hung)):
        for request in group:
            yield {
                "start": _time_of(request, "start"),
                "status": status,
                "ttft_ms": request.get("time_to_first_token_ms"),
                "itl_ms": request.get("inter_token_latency_ms"),
                "prompt_tokens": request.get("prompt_tokens"),
                "cached_tokens": request.get("cached_tokens"),
                "output_tokens": request.get("output_tokens"),
            }


def _time_of(request: Json, edge: str) -> object:
    """Return a request's "start" or "end", which GuideLLM's releases keep in different places."""
    timings = as_dict(as_dict(request.get("info")).get("timings"))
    own = request.get(f"request_{edge}_time") or request.get(f"{edge}_time")
    return own or timings.get(f"resolve_{edge}")


def _seconds_run(request: Json) -> float:
    start, end = _time_of(request, "start"), _time_of(request, "end")
    seconds = number(end, "end time") - number(start, "start time")
    return seconds if seconds > 0 else 0


def _aiperf(row: Json) -> Json | None:
    about, metrics = as_dict(row.get("metadata")), as_dict(row.get("metrics"))
    if about.get("was_cancelled") or about.get("benchmark_phase") == "warmup":
        return None

    def value(*tags: str) -> Any:
        return next((as_dict(metrics[tag]).get("value") for tag in tags if tag in metrics), None)

    def milliseconds(tag: str) -> float | None:
        if value(tag) is None:
            return None
        if (unit := str(metrics[tag].get("unit"))) not in _MS:
            raise ValueError(f"{tag} is in {unit[:20]!r}, which is no unit of time")
        return number(value(tag), tag) * _MS[unit]

    return {
        "start": about.get("request_start_ns"),
        "status": "error" if row.get("error") else "ok",
        "ttft_ms": milliseconds("time_to_first_token"),
        "itl_ms": milliseconds("inter_token_latency"),
        "prompt_tokens": value("usage_prompt_tokens", "input_sequence_length"),
        "cached_tokens": value("usage_prompt_cache_read_tokens"),
        "output_tokens": value("usage_completion_tokens", "output_sequence_length"),
    }


class _SpendLog:
    """Reads LiteLLM's spend log, which holds every route, and also replies from its cache."""

    def __init__(self) -> None:
        self._route: object = None

    def __call__(self, given: Mapping[str, Any]) -> Json | None:
        row = {column_name(key): value for key, value in given.items()}
        if str(row.get("cache_hit")).lower() == "true":
            return None
        self._route = self._route or row.get("model_group")
        if row.get("model_group") and row["model_group"] != self._route:
            routes = f"{str(self._route)[:60]!r} and {str(row['model_group'])[:60]!r}"
            raise ValueError(f"it mixes the routes {routes}; export one model_group")
        start, first, end = (moment(row[key]) if row.get(key) else None for key in SPEND_COLUMNS)
        ttft = itl = None
        # Unstreamed, it logs the end as the first token.
        if start is not None and first is not None and first != end:
            ttft = round((first - start) * 1000, 3)
            if end is not None and (tokens := number(row.get("completion_tokens"), "tokens")) > 1:
                itl = round(max(0, end - first) * 1000 / (tokens - 1), 3)
        # Older releases log no status, and only what succeeded.
        succeeded = str(row.get("status") or "success").strip().lower() == "success"
        return {
            "start": row.get("start_time"),
            "status": "ok" if succeeded else "error",
            HAS_STATUS: bool(row.get("status")),
            "ttft_ms": ttft if succeeded else None,
            "itl_ms": itl,
            "prompt_tokens": row.get("prompt_tokens"),
            "output_tokens": row.get("completion_tokens"),
        }
