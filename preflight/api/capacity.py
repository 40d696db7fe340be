"""How many long sessions a serve holds: on paper, and measured."""

import math
from collections.abc import Sequence
from pathlib import Path

from ..capacity.grid import Grid
from ..capacity.pool import live_memory, memory_in_log, overlaid, work_out
from ..config.tier import BARE_TIER, Tier
from ..errors import UsageError
from ..evidence.capacity import Capacity, Pool
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import SILENT, Observer
from ..wire.engines.base import Memory
from .settings import choose_tier, count, counts, open_config, parsed, warn_of_replicas, warn_unused


async def run_pool(
    tier: str | Tier | None = None,
    *,
    log: Path | str | None = None,
    pool_tokens: int | str | None = None,
    slots: int | str | None = None,
    context: int | str | None = None,
    model_context: int | str | None = None,
    kv_gib: float | str | None = None,
    cards: int | str | None = None,
    host_tokens: int | str | None = None,
    depths: Sequence[int | str] = (),
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Pool:
    """Work out what a KV pool holds. Given figures beat the boot log, which beats the serve."""
    loaded, store = open_config(config, evidence_dir)
    given = Memory(
        pool_tokens=_figure("pool_tokens", pool_tokens),
        slots=_figure("slots", slots),
        context=_figure("context", context),
        model_context=_figure("model_context", model_context),
        kv_gib=None if kv_gib is None else parsed("kv_gib", _positive, kv_gib),
        cards=_figure("cards", cards),
        host_tokens=_figure("host_tokens", host_tokens),
    )
    sizes = counts("depths", depths)
    told = [memory_in_log(Path(log))] if log else []
    serve = None
    if tier or settings.get("base_url") or not (log or given != Memory()):
        serve = choose_tier(loaded, tier, settings)
    else:
        loaded.require_known(settings)
        unused = ["model", "api_key_env", "timeout", "dry_run"]
        why = "no serve is asked without `tier` or `base_url`"
        warn_unused(observer, settings | {"dry_run": dry_run}, unused, why)
    pool = Pool(tier=serve.name if serve else BARE_TIER)
    if serve and dry_run:
        observer.planned([f"would read the KV pool of {serve.base_url}, and send no prompt."])
        return pool
    warn_unused(observer, settings, ["seed", "deadline"], "pool sends no prompt")
    observer.began(pool, store.root)
    with lifecycle(pool, None if pool.tier == BARE_TIER else store):
        if serve:
            told.insert(0, await live_memory(serve, pool, store))
        engine = next((name for name, _ in told if name), None)
        work_out(pool, overlaid(*(memory for _, memory in told), given), sizes, engine)
    return pool


async def run_capacity(
    tier: str | Tier | None = None,
    *,
    depths: Sequence[int | str],
    concurrency: Sequence[int | str],
    resume: bool = False,
    allow_busy: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Capacity:
    """Measure a grid of each session's window by the number of sessions at once."""
    loaded, store = open_config(config, evidence_dir)
    if not depths or not concurrency:
        raise UsageError("a grid needs `depths` and `concurrency`")
    chosen = choose_tier(loaded, tier, settings)
    warn_of_replicas(observer, chosen, settings)
    grid = Grid(chosen, counts("depths", depths), counts("concurrency", concurrency))
    if resume:
        grid.resume(store)
    if dry_run:
        observer.planned([f"would run {grid.totals()}."])
        return grid.result
    observer.began(grid.result, store.root)
    with observer.progress(grid.describe):
        observer.tell(grid.totals())
        await grid.run(store, observer.tell, allow_busy=allow_busy)
    return grid.result


def _figure(name: str, value: int | str | None) -> int | None:
    return None if value is None else count(name, value)


def _positive(value: object) -> float:
    if not 0 < (number := float(str(value))) < math.inf:
        raise ValueError("it must be more than 0")
    return number
