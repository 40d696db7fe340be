"""Views of bench and canary."""

from ...config.units import spoken_size
from ...evidence.latency import Arm, Bench, Canary, Confound, Metric, SizeBand
from .model import Case, Mark, Note, View, amount, describe_serve, figure, interval, milliseconds

_LIMITED_BY = {
    "latency": "Above that, a latency limit is broken.",
    "queue": "Above that, its queue grows.",
    "throughput": "That is close to its full throughput, above which a queue would grow.",
    "answers": "Above that, requests fail or answers go wrong.",
    "client": "This client was the limit, so it may sustain more.",
}


def bench_view(bench: Bench) -> View:
    view = View(f"{bench.tier}: bench", [describe_serve(bench)], [*map(Note, bench.findings)])
    if bench.steps:
        _add_search(view, bench)
    elif bench.requests:
        streams = bench.load.get("concurrency")
        pace = f"at concurrency {streams}" if streams else "in an open loop"
        view.lead.append(
            f"{bench.requests:,} requests {pace} took {bench.seconds:.1f} s, and {bench.errors:,} "
            f"failed. The client's own lag was {milliseconds(bench.loop_lag_ms)} at p95."
        )
    rows = [
        [m.name, amount(m.name, m.value), interval(m), milliseconds(m.limit) if m.limit else ""]
        for m in bench.metrics
    ]
    limit = "limit" if any(metric.limit for metric in bench.metrics) else ""
    view.add_table("Measured", ["metric", "value", "95% interval", limit], rows)
    return view


def _add_search(view: View, bench: Bench) -> None:
    if bench.max_rate is None:
        view.lead.append("No rate was shown to hold.")
    else:
        why = _LIMITED_BY[bench.limited_by] if bench.limited_by else "The search did not end."
        view.lead.append(f"It sustains {figure(bench.max_rate)} right answers a second. {why}")
    names = [*bench.limits]
    rows = [
        [
            step.name,
            f"{step.right:,}/{step.requests:,}",
            figure(step.right / step.seconds),
            *(milliseconds(step.latencies.get(name)) for name in names),
            step.detail or ("held" if step.rate else ""),
        ]
        for step in sorted(bench.steps, key=lambda step: (step.rate or 0, step.concurrency))
    ]
    view.add_table("Latency against load", ["load", "right", "a second", *names, ""], rows)


def canary_view(result: Canary) -> View:
    arms = f"{_arm(result.canary)} against {_arm(result.control)}"
    lead = f"{arms}; up to {result.max_ratio:g}x is allowed"
    if result.simulated:
        lead += "; simulated"
    view = View(f"{result.tier}: canary", [lead], [*map(Note, result.findings)])
    view.add_table(
        "Canary over control, with 95% intervals",
        ["metric", "verdict", "control", "canary", "ratio", "at the control's mix"],
        [[*metric_row(metric), str(metric.adjusted or "")] for metric in result.metrics],
    )
    view.add_table(
        "Median TTFT by prompt size",
        [result.sized_by or "", "requests", "control", "canary", "ratio"],
        [_band_row(band) for band in result.by_size],
    )
    rows = [*map(_confound_row, result.confounds)]
    view.add_table("Confounds", ["", "control", "canary", "ratio"], rows)
    view.cases = [Case(m.name, _status(m), str(m)) for m in result.metrics]
    return view


def metric_row(metric: Metric) -> list[str]:
    values = (metric.control, metric.canary)
    if metric.edge_ms is None:
        name, shown = metric.name, [amount(metric.name, value) for value in values]
    else:
        name = f"{metric.name}: share above {milliseconds(metric.edge_ms)}"
        shown = [f"{value:.1%}" for value in values]
    return [name, Mark(_status(metric)), *shown, str(metric) if metric.ratio else ""]


def band_name(band: SizeBand) -> str:
    low = spoken_size(band.from_tokens)
    return f"{low}-{spoken_size(band.to_tokens)}" if band.to_tokens else f"{low}+"


def _status(metric: Metric) -> str:
    is_unknown = metric.name == "error_rate" and metric.control is None and not metric.more_requests
    return "skipped" if is_unknown else metric.verdict


def _arm(arm: Arm) -> str:
    return f"{arm.source} ({arm.requests:,} requests)"


def _band_row(band: SizeBand) -> list[str]:
    counts = f"{band.control_requests:,} / {band.canary_requests:,}"
    medians = map(milliseconds, (band.control, band.canary))
    return [band_name(band), counts, *medians, str(band)]


def _confound_row(confound: Confound) -> list[str]:
    arms = (_confound(confound.name, value) for value in (confound.control, confound.canary))
    ratio = "" if confound.ratio is None else f"{confound.ratio:.2f}x"
    return [confound.name, *arms, f"{ratio}  flagged" if confound.flagged else ratio]


def _confound(name: str, value: float | None) -> str:
    if name == "cache_hit_rate" and value is not None:
        return f"{value:.1%}"
    if name == "request_rate" and value is not None:
        return f"{figure(value)}/s"
    return figure(value)
