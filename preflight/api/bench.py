"""Latency and throughput under a load."""

from collections.abc import Mapping
from pathlib import Path

from ..config.fields import validate
from ..config.latency import Load
from ..config.tier import Tier
from ..errors import UsageError
from ..evidence.latency import Bench
from ..evidence.observer import SILENT, Observer
from ..latency.bench import Benchmark
from ..latency.max_rate import MaxRate
from ..latency.records import Records, read_records, require_replaceable
from .settings import choose_tier, open_config, warn_of_replicas


async def run_bench(
    tier: str | Tier | None = None,
    *,
    max_rate: bool = False,
    replay: Path | str | None = None,
    records: Path | str | None = None,
    allow_busy: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Bench:
    """Time a load. `settings` override the tier's keys, and those of its load.

    With `max_rate`, search for the highest rate of requests at which the tier's limits hold.
    """
    loaded, store = open_config(config, evidence_dir)
    of_load = take_load_settings(settings)
    chosen = choose_tier(loaded, tier, settings)
    warn_of_replicas(observer, chosen, settings)
    benchmark: Benchmark | MaxRate
    if not max_rate:
        benchmark = Benchmark(chosen, *choose_load(chosen, of_load, replay))
    elif replay or of_load.keys() & {"rate", "concurrency"}:
        raise UsageError("`max_rate` sets its own pace, so drop `rate`, `concurrency` and `replay`")
    else:
        load, _ = choose_load(chosen, of_load, None)
        benchmark = MaxRate(chosen, load, load.requests if "requests" in of_load else None)
    if dry_run:
        observer.planned([f"would send {chosen.base_url} {benchmark.plan}."])
        return benchmark.result
    copy = Path(records) if records else None
    if copy:
        require_replaceable(copy)
    observer.began(benchmark.result, store.root)
    with observer.progress(benchmark.describe):
        observer.tell(benchmark.plan)
        await benchmark.run(store, observer.tell, allow_busy=allow_busy, copy=copy)
    return benchmark.result


def take_load_settings(settings: dict[str, object]) -> dict[str, object]:
    """Remove those that describe a load, and return them."""
    taken = {key: settings.pop(key, None) for key in Load.model_fields}
    return {key: value for key, value in taken.items() if value is not None}


def choose_load(
    tier: Tier, settings: Mapping[str, object], replay: Path | str | None
) -> tuple[Load, Records | None]:
    """Return the load, and any records to replay. A replay ignores the tier's own load."""
    if "rate" in settings and "concurrency" in settings:
        raise UsageError("give `concurrency` or `rate`, not both")
    if replay and ("prompt_tokens" in settings or "shared_prefix" in settings):
        raise UsageError("`replay` takes its prompt sizes and cached shares from the file")
    own = {} if replay else tier.load.model_dump()
    if "concurrency" in settings:
        own.pop("rate", None)
    load = validate(Load, own | dict(settings), lambda keys: f"`{keys[0]}`")
    return load, read_records(Path(replay)) if replay else None
