"""Plan a load: each request's size and, in an open loop, its time."""

import math
import random
from dataclasses import dataclass

import numpy as np

from ..config.latency import Load, size_ranges
from ..errors import UsageError
from .records import Records


@dataclass(frozen=True)
class Shape:
    prompt_tokens: int
    # This much of the prompt is a prefix that all prompts share, and may come from the cache.
    shared_tokens: int
    output_tokens: int
    due_s: float = 0
    # If this is set, the prompt holds the number and asks for it.
    number: str | None = None


@dataclass(frozen=True)
class Workload:
    shapes: list[Shape]
    # This is None in an open loop, where each request goes at its own time.
    concurrency: int | None

    def __str__(self) -> str:
        prompts = sum(shape.prompt_tokens for shape in self.shapes)
        outputs = sum(shape.output_tokens for shape in self.shapes)
        pace = f"{self.concurrency:,} at a time" if self.concurrency else "each at its own time"
        return (
            f"{len(self.shapes):,} requests, {pace}: "
            f"{prompts:,} prompt tokens and up to {outputs:,} output tokens"
        )


def drawn(load: Load, seed: int) -> Workload:
    """Draw a load. Sizes are spread evenly, so that every seed has the same mix."""
    rng = random.Random(seed)
    ranges = size_ranges(load.prompt_tokens)
    sizes = []
    for index in range(load.requests):
        position = (index + 0.5) / load.requests * sum(band.weight for band in ranges)
        for band in ranges:
            if position < band.weight:
                sizes.append(round(band.low * (band.high / band.low) ** (position / band.weight)))
                break
            position -= band.weight
    rng.shuffle(sizes)
    shapes, due = [], 0.0
    for size in sizes:
        shapes.append(Shape(size, round(size * load.shared_prefix), load.output_tokens, due))
        due += rng.expovariate(load.rate) if load.rate else 0
    return Workload(shapes, None if load.rate else load.concurrency)


def replayed(records: Records, load: Load) -> Workload:
    """Copy the records' sizes, cached shares and timing, unless `load` sets them."""
    given = load.model_fields_set
    sized = records.where(records.prompt_tokens > 0)
    if not len(sized):
        raise UsageError("`replay`: no record has prompt_tokens")
    if "requests" in given:
        sized = sized.where(np.arange(len(sized)) < load.requests)
    if not sized.has_starts and not given & {"rate", "concurrency"}:
        raise UsageError(f"`replay`: {sized.why_no_starts}; or give `rate` or `concurrency`")
    dues = sized.start - sized.start[0] if sized.has_starts else np.arange(len(sized), dtype=float)
    if load.rate and dues[-1]:
        dues *= (len(sized) - 1) / dues[-1] / load.rate
    shapes = [
        Shape(
            int(prompt),
            0 if math.isnan(cached) else int(min(cached, prompt)),
            int(output) if output > 0 and "output_tokens" not in given else load.output_tokens,
            float(due),
        )
        for prompt, cached, output, due in zip(
            sized.prompt_tokens, sized.cached_tokens, sized.output_tokens, dues, strict=True
        )
    ]
    return Workload(shapes, load.concurrency if "concurrency" in given else None)
