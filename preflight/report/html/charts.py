"""Latency trends, and a canary's two charts."""

import math
from collections.abc import Iterator
from datetime import UTC

from ...evidence.history import History
from ...evidence.latency import Bench, Canary
from ..views.latency import band_name
from ..views.model import figure, milliseconds
from .plot import Plot

_TRENDS = ("ttft_p50", "ttft_p95", "itl_p50", "itl_p90")
_MOST_LABELS = 4


def trends(history: History) -> list[Plot]:
    """Plot the nights that had the newest load, since other nights are not comparable."""
    measured = [night for night in history.nights if night.load]
    nights = [night for night in measured if night.load == measured[-1].load]
    plots = []
    for name in _TRENDS if len(nights) > 1 else ():
        points = [
            (index / (len(nights) - 1), estimate.value, estimate.low, estimate.high, night)
            for index, night in enumerate(nights)
            for estimate in night.latency
            if estimate.name == name and estimate.value and estimate.low and estimate.high
        ]
        if not points:
            continue
        plot = Plot(name, 0, 1.15 * max(high for _, _, _, high, _ in points))
        lows = [(at, low) for at, _, low, _, _ in points]
        plot.line("band", [*lows, *((at, high) for at, _, _, high, _ in points[::-1])])
        plot.line("canary", [(at, value) for at, value, *_ in points])
        for at, value, _, _, night in points:
            if any(m.name == name and m.verdict == "fail" for m in night.latency_ratios):
                plot.dot("alarm", at, value)
        for metric in nights[-1].latency_ratios:
            if metric.name == name and metric.control:
                plot.line("control", [(0, metric.control), (1, metric.control)])
        ends = ((0, nights[0]), (1, nights[-1]))
        plot.label_x((at, f"{night.started_at.astimezone(UTC):%b %d}") for at, night in ends)
        plot.label_y((value, milliseconds(value)) for value in plot.round_values())
        plots.append(plot)
    return plots


def rate_plots(bench: Bench) -> list[Plot]:
    """Plot each limited latency against the rate, or against a closed loop's throughput."""
    plots = []
    for name, limit in bench.limits.items():
        steps = [s for s in bench.steps if name in s.latencies and (s.rate or s.concurrency == 1)]
        points = sorted(
            (s.rate or s.requests / s.seconds, s.latencies[name], bool(s.broke)) for s in steps
        )
        if len(points) < 2:
            continue
        top, highest = points[-1][0], max(limit, *(value for _, value, _ in points))
        plot = Plot(f"{name} by requests a second", 0, 1.1 * highest)
        plot.legend = {"limit": f"limit of {milliseconds(limit)}"}
        plot.line("limit", [(0, limit), (1, limit)])
        plot.line("canary", [(rate / top, value) for rate, value, _ in points])
        for rate, value, broke in points:
            plot.dot("alarm" if broke else "point", rate / top, value)
        plot.label_x((at, figure(at * top)) for at in (0, 0.25, 0.5, 0.75, 1))
        plot.label_y((value, milliseconds(value)) for value in plot.round_values())
        plots.append(plot)
    return plots


def canary_plots(result: Canary) -> list[Plot]:
    return [*_distributions(result), *_ratio_by_size(result)]


def _distributions(result: Canary) -> Iterator[Plot]:
    arms = {"control": result.control.ttft_ms, "canary": result.canary.ttft_ms}
    if not all(arms.values()):
        return
    values = [max(value, 0.01) for arm in arms.values() for value in arm.values()]
    last = max(percentile for arm in arms.values() for percentile in arm)

    def position(percentile: int) -> float:
        """Stretch the tail of the distribution, which is where a canary goes wrong."""
        return math.log(1 - percentile / 100) / math.log(1 - last / 100)

    plot = Plot("TTFT by percentile", min(values) / 1.2, max(values) * 1.2, logarithmic=True)
    plot.legend = {name: name for name in arms}
    for name, arm in arms.items():
        plot.line(
            name, [(position(percentile), value) for percentile, value in sorted(arm.items())]
        )
    plot.label_x((position(p), f"p{p}") for p in (50, 75, 90, 95, 99) if p <= last)
    plot.label_y((v, milliseconds(v)) for v in plot.round_values() or (min(values), max(values)))
    yield plot


def _ratio_by_size(result: Canary) -> Iterator[Plot]:
    bands = result.by_size
    if not bands:
        return
    low = min(1, *(band.low or 1 for band in bands)) * 0.9
    high = max(result.max_ratio, *(band.high or 1 for band in bands)) * 1.05
    plot = Plot(f"Median TTFT ratio by {result.sized_by}", low, high)
    plot.legend = {"control": "no change", "limit": f"{result.max_ratio:g}x allowed"}
    plot.line("control", [(0, 1), (1, 1)])
    plot.line("limit", [(0, result.max_ratio), (1, result.max_ratio)])
    places = [((index + 0.5) / len(bands), band) for index, band in enumerate(bands)]
    for at, band in places:
        plot.line("canary", [(at, band.low or 1), (at, band.high or 1)])
        plot.dot("point", at, band.ratio or 1)
    every = math.ceil(len(bands) / _MOST_LABELS)
    plot.label_x((at, band_name(band)) for at, band in places[::-every])
    plot.label_y((value, f"{value:.3g}x") for value in plot.round_values())
    yield plot
