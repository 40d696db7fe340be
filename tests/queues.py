"""A queue with a known limit, in simulated time, on which to try the search for a rate."""

import heapq

import anyio
import numpy as np

from preflight.config.latency import Load
from preflight.evidence.latency import RateStep, Record
from preflight.latency.rate_search import REQUESTS_A_RATE, RateSearch
from preflight.latency.steps import GROWING, queue_growth


def waits(dues, slots, service_s):
    """Return how long each request waits for a slot, first come first served."""
    free, waited = [0.0] * slots, []
    for due in dues:
        start = max(due, free[0])
        heapq.heapreplace(free, start + service_s)
        waited.append(start - due)
    return np.array(waited)


def true_limit(slots, service_s, wait_limit_s):
    """Return the highest Poisson rate whose p95 wait is within the limit, over a long run."""
    arrivals = np.random.default_rng(0).exponential(1, 60_000).cumsum()
    low, high = 0, slots / service_s
    for _ in range(9):
        rate = (low + high) / 2
        holds = np.quantile(waits(arrivals / rate, slots, service_s), 0.95) <= wait_limit_s
        low, high = (rate, high) if holds else (low, rate)
    return low


def searched_limit(slots, service_s, wait_limit_s, seed, requests=REQUESTS_A_RATE):
    held = [0]

    async def measure(workload):
        count = len(workload.shapes)
        step = RateStep(concurrency=workload.concurrency, requests=count, right=count, seconds=0)
        if workload.concurrency:
            step.seconds = -(-count // min(slots, workload.concurrency)) * service_s
            return step
        dues = [shape.due_s for shape in workload.shapes]
        waited = waits(dues, slots, service_s)
        records = [
            Record(start=d, status="ok", ttft_ms=1000 * w)
            for d, w in zip(dues, waited, strict=True)
        ]
        if np.quantile(waited, 0.95) > wait_limit_s or queue_growth(records) > GROWING:
            step.broke = "latency"
        else:
            held.append((count - 1) / dues[-1])
        return step

    async def run():
        search = RateSearch(Load(), requests, seed, measure)
        await search.run(await search.quiet())

    anyio.run(run)
    return max(held)
