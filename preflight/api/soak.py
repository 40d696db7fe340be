"""Find the faults that come and go."""

from pathlib import Path

from ..config.tier import Tier
from ..config.units import spoken_duration
from ..errors import UsageError
from ..evidence.observer import SILENT, Observer
from ..evidence.soak import Soak
from ..soak.run import Soaker
from ..soak.sizing import SMALLEST_POOL
from .settings import choose_tier, count, open_config, seconds, warn_of_replicas


async def run_soak(
    tier: str | Tier | None = None,
    *,
    duration: float | str = "10m",
    pool_tokens: int | str | None = None,
    fail_fast: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Soak:
    """Put an idle serve through churn, and say how often it fails and under which conditions."""
    loaded, store = open_config(config, evidence_dir)
    chosen = choose_tier(loaded, tier, settings)
    duration_s = seconds("duration", duration)
    pool = None if pool_tokens is None else count("pool_tokens", pool_tokens)
    if not duration_s:
        raise UsageError("`duration`: it must be more than 0")
    if pool and pool < SMALLEST_POOL:
        raise UsageError(f"`pool_tokens`: it must be at least {SMALLEST_POOL:,}")
    if settings.get("deadline") and chosen.deadline <= duration_s:
        raise UsageError("`deadline` would end the soak before its `duration`")
    warn_of_replicas(observer, chosen, settings)
    soaker = Soaker(chosen, duration_s, pool, fail_fast=fail_fast)
    if dry_run:
        sized = f"a KV pool of {pool:,} tokens" if pool else "its KV pool"
        observer.planned(
            [
                f"would soak {chosen.base_url} for {spoken_duration(duration_s)}, with up to "
                f"{min(32, chosen.max_concurrency or 32)} requests at once, cancels and retries, "
                f"and enough fresh text to overfill {sized}."
            ]
        )
        return soaker.result
    # A tier's deadline is for its gate, so a soak gets that much on top of its duration.
    deadline = chosen.deadline + (0 if settings.get("deadline") else duration_s)
    observer.began(soaker.result, store.root)
    with observer.progress(soaker.describe):
        await soaker.run(store, observer.tell, deadline)
    return soaker.result
