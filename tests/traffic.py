"""Synthetic request records with the tails of agent traffic, for tests and the seeded study."""

import numpy as np

from preflight.evidence.document import verdict_of
from preflight.evidence.latency import Arm, Canary
from preflight.latency.canary.compare import compare, note_confounds
from preflight.latency.records import Records


def traffic(
    seed, count=2700, *, heavier=False, regressed=False, bursts=0.0, errors=0.0, slower=1.0
):
    """`heavier` draws about 25% more uncached tokens. `regressed` slows the large prefills by
    1.3x on top of that. `bursts` is the spread of a slow-down that 40 neighbours share."""
    rng = np.random.default_rng(seed)
    uncached = np.exp(rng.normal(*(9.33, 1.64) if heavier or regressed else (9.23, 1.55), count))
    uncached = np.clip(uncached, 50, 900_000).round()
    shared = np.repeat(rng.normal(0, bursts, count // 40 + 2), 40)[rng.integers(40) :][:count]
    ttft = (150 + 0.33 * uncached) * np.exp(rng.normal(0, 0.15, count) + shared) * slower
    if regressed:
        ttft *= np.where(uncached > 65_536, 1.3, 1)
    unknown = np.full(count, np.nan)
    return Records(
        start=1.79e9 + rng.exponential(5, count).cumsum(),
        failed=(rng.random(count) < errors).astype(float),
        ttft_ms=ttft,
        itl_ms=np.exp(rng.normal(2.9, 1.17, count) + shared),
        stall_ms=unknown,
        prompt_tokens=uncached + 120_000,
        cached_tokens=np.full(count, 120_000.0),
        output_tokens=np.full(count, 500.0),
        queue_depth=unknown,
    )


def compared(control, canary):
    arms = {"control": Arm(source="control"), "canary": Arm(source="canary")}
    result = Canary(tier="study", source="records", max_ratio=1.25, **arms)
    compare(result, control, canary)
    note_confounds(result, control, canary)
    result.finish(verdict_of(result.findings))
    return result
