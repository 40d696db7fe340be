"""Send the same load to two live serves, in alternating rounds."""

from dataclasses import replace
from functools import partial

import anyio
import numpy as np

from ...config.secrets import without_secrets
from ...config.tier import Tier
from ...evidence.codes import finding
from ...evidence.latency import Arm, Canary
from ...evidence.store import Store
from ...send.tasks import in_background
from ..job import connect_idle, measuring
from ..load import LoadDriver
from ..records import Records, write_records
from ..summary import bottleneck, truncation
from ..workload import Workload
from .compare import compare
from .confounds import Conditions, conditions_of, confounds, warnings_about

_MOST_ROUNDS = 10
# A round must be long enough to reach its concurrency and stay there.
_REQUESTS_A_STREAM = 4
_QUEUE_POLL_S = 1


class LiveCanary:
    def __init__(self, result: Canary, control: Tier, canary: Tier, workload: Workload) -> None:
        self._result = result
        self._tiers = (control, canary)
        self._workload = workload
        self._drivers: list[LoadDriver] = []
        self._queues: dict[LoadDriver, list[float]] = {}

    def describe(self) -> str:
        done = sum(driver.done for driver in self._drivers)
        return f"{done:,} of {2 * len(self._workload.shapes):,} requests done"

    async def run(self, store: Store, *, allow_busy: bool, skip_warmup: float) -> None:
        result = self._result
        with measuring(result, store, self._tiers[1].deadline, self._tiers[1].given):
            for tier, arm in zip(self._tiers, (result.control, result.canary), strict=True):
                target = await connect_idle(tier, allow_busy=allow_busy)
                self._drivers.append(LoadDriver(target, self._workload))
                self._note_arm(arm, self._drivers[-1])
            # Each arm has prose of its own, so that a shared cache can't favour the second.
            for driver in self._drivers:
                await driver.prepare()
            try:
                await self._alternate()
            finally:
                for name, driver in zip(("control", "canary"), self._drivers, strict=True):
                    write_records(store.folder(result) / f"{name}.jsonl", driver.records)
                self._judge(skip_warmup)

    def _note_arm(self, arm: Arm, driver: LoadDriver) -> None:
        target = driver.target
        arm.base_url, arm.model, arm.serve = target.tier.base_url, target.model, target.identity
        arm.settings = without_secrets(target.tier.settings)
        self._result.simulated |= target.simulated

    async def _alternate(self) -> None:
        """Run A B, B A, A B, so drift hits both alike and serves on one GPU never compete."""
        count, streams = len(self._workload.shapes), self._workload.concurrency or 8
        rounds = max(1, min(_MOST_ROUNDS, count // (streams * _REQUESTS_A_STREAM)))
        for index in range(rounds):
            stretch = slice(count * index // rounds, count * (index + 1) // rounds)
            for driver in self._drivers[:: -1 if index % 2 else 1]:
                async with in_background(partial(self._watch_queue, driver)):
                    await driver.run(driver.bodies[stretch])

    async def _watch_queue(self, driver: LoadDriver) -> None:
        while True:
            await anyio.sleep(_QUEUE_POLL_S)
            if (queued := (await driver.target.activity()).queued) is None:
                return
            self._queues.setdefault(driver, []).append(queued)

    def _judge(self, skip_warmup: float) -> None:
        result, (control, canary) = self._result, self._drivers
        compare(result, *(_as_planned(driver).after(skip_warmup) for driver in self._drivers))
        result.confounds = confounds(self._conditions(control), self._conditions(canary))
        # Here a slower arm draws fewer requests a second, and queues more, because it is slower.
        cache = [row for row in result.confounds if row.name == "cache_hit_rate"]
        result.findings += warnings_about(cache)
        for name, driver in (("control", control), ("canary", canary)):
            result.findings += truncation(driver)
            for code, first in driver.failures.items():
                result.findings.append(finding(code, f"{name}: {first}", effect="warns"))
        # The client's delay falls on both arms, and would pull every ratio towards a pass.
        if lagging := bottleneck(control) or bottleneck(canary):
            lagging.inconclusive = True
            result.findings.append(lagging)

    def _conditions(self, driver: LoadDriver) -> Conditions:
        queue = self._queues.get(driver)
        return replace(
            conditions_of(Records.of(driver.records)),
            request_rate=len(driver.records) / driver.seconds if driver.seconds else None,
            queue_depth=float(np.mean(queue)) if queue else None,
        )


def _as_planned(driver: LoadDriver) -> Records:
    """Use the planned sizes. Both arms got one load, so a cache miss is the serve's doing."""
    return Records.of(
        record.model_copy(
            update={"prompt_tokens": shape.prompt_tokens, "cached_tokens": shape.shared_tokens}
        )
        for shape, record in zip(driver.shapes, driver.records, strict=True)
    )
