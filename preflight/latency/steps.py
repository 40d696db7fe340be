"""Judge one load of the search for the highest rate."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..evidence.latency import RateStep, Record
from ..send.sample import Sample
from ..wire.reply import Reply
from .load import LoadDriver
from .records import Records
from .summary import bottleneck, broken_replies, failures, limits_exceeded, percentiles

_SHOWN = ("ttft_p50", "ttft_p95", "itl_p50")
# A queue grows if the latency rises by this much for each second that the load lasts.
GROWING = 0.03
_BUSY_CLIENT = 0.85


def judge_step(driver: LoadDriver, limits: Mapping[str, float]) -> RateStep:
    shapes = driver.workload.shapes
    whole = [
        pair for pair in zip(driver.records, driver.shapes, strict=True) if pair[0].status == "ok"
    ]
    waived = driver.target.tier.waived_codes
    right = [
        record
        for (record, shape), reply in zip(whole, driver.replies, strict=True)
        if _is_right(reply, shape.number, waived)
    ]
    step = RateStep(
        concurrency=driver.workload.concurrency,
        rate=None if driver.workload.concurrency else (len(shapes) - 1) / shapes[-1].due_s,
        requests=len(shapes),
        right=len(right),
        seconds=round(driver.seconds, 3),
        latencies=percentiles(Records.of(right), [*_SHOWN, *limits]) if right else {},
    )
    step.faults = [f for f in [*failures(driver), *broken_replies(driver)] if f.verdict != "pass"]
    is_out_of_cpu = driver.cpu_seconds > _BUSY_CLIENT * driver.seconds
    # A lag that is small beside a stream's whole request can't have held back the throughput.
    request_ms = 1000 * driver.seconds * (driver.workload.concurrency or 0) / len(shapes)
    is_lagging = bottleneck(driver) is not None and driver.lag_ms > request_ms / 4
    step.client_was_busy = is_out_of_cpu or is_lagging
    if step.faults:
        step.broke, step.detail = "answers", f"{step.faults[0].code}: {step.faults[0].message}"
    elif step.rate and (over := limits_exceeded(step.latencies, limits)):
        # The client is not to blame for more than its own delay can explain.
        allowed = {name: limit + driver.lag_ms for name, limit in limits.items()}
        is_explained = is_lagging and not limits_exceeded(step.latencies, allowed)
        step.broke, step.detail = "client" if is_out_of_cpu or is_explained else "latency", over[0]
    elif step.rate and (growth := queue_growth(right)) > GROWING:
        step.broke = "client" if is_out_of_cpu else "queue"
        step.detail = f"the latency rose by {1000 * growth:,.0f} ms each second"
    return step


def queue_growth(records: Sequence[Record]) -> float:
    """Return how fast the latency rises with time, from the first third to the last."""
    if len(records) < 6:
        return 0
    points = sorted((r.start, ((r.ttft_ms or 0) + sum(r.gaps_ms)) / 1000) for r in records)
    first, _, last = (np.median(third, axis=0) for third in np.array_split(np.array(points), 3))
    seconds, rise = last - first
    return float(rise / seconds) if seconds > 0 else 0


def _is_right(reply: Reply, number: str | None, waived: set[str]) -> bool:
    if any(fault.code not in waived for fault in Sample(reply).faults_without_rambling):
        return False
    # The cap of a timed request leaves no room to think, so it may fall before the answer.
    has_thought = bool(reply.reasoning or reply.reasoning_tokens)
    if number is None or (has_thought and reply.finish_reason == "length"):
        return True
    return number in reply.text
