"""One load on one serve, with its records and its result."""

from collections.abc import Callable
from pathlib import Path

from ..config.latency import Load
from ..config.tier import Tier
from ..evidence.latency import Bench
from ..evidence.store import Store
from ..prompts.plant import seed_of
from .job import connect_idle, measuring, note_serve, tell_of_deadline
from .load import LoadDriver
from .records import Records, write_records
from .summary import judge_load
from .workload import drawn, replayed

RECORDS_FILE = "records.jsonl"


class Benchmark:
    def __init__(self, tier: Tier, load: Load, replay: Records | None = None) -> None:
        self.result = Bench(tier=tier.name, base_url=tier.base_url, seed=seed_of(tier))
        self.workload = replayed(replay, load) if replay else drawn(load, self.result.seed)
        self.result.load = load.model_dump(exclude_unset=bool(replay)) | {
            "concurrency": self.workload.concurrency,
            "replayed": bool(replay),
        }
        self._tier = tier
        # The tier's limits are promises about the tier's own load.
        self._limits = tier.latency.limits if not replay and load == tier.load else {}
        self._driver: LoadDriver | None = None

    def describe(self) -> str:
        done = self._driver.done if self._driver else 0
        return f"{done:,} of {len(self.workload.shapes):,} requests done"

    async def run(
        self,
        store: Store,
        tell: Callable[[str], None],
        *,
        allow_busy: bool,
        copy: Path | None = None,
    ) -> None:
        with measuring(self.result, store, self._tier.deadline, self._tier.given):
            target = await connect_idle(self._tier, allow_busy=allow_busy)
            self.result.findings += note_serve(self.result, target)
            self._driver = driver = LoadDriver(target, self.workload)
            await driver.prepare()
            prompts = [each.prompt_tokens - each.shared_tokens for each in self.workload.shapes]
            tell_of_deadline(target, prompts, tell)
            try:
                await driver.run()
            finally:
                self._sum_up(driver)
                for path in filter(None, [store.folder(self.result) / RECORDS_FILE, copy]):
                    write_records(path, sorted(driver.records, key=lambda each: each.start))

    def _sum_up(self, driver: LoadDriver) -> None:
        result = self.result
        result.metrics, findings = judge_load(driver, self._limits)
        result.findings += findings
        result.requests = len(driver.records)
        result.errors = sum(each.status != "ok" for each in driver.records)
        result.seconds, result.loop_lag_ms = round(driver.seconds, 3), round(driver.lag_ms, 2)
        result.records_file = RECORDS_FILE
