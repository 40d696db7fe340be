"""Run one load on one serve, and store its records and its result."""

from collections.abc import Callable
from pathlib import Path

from ..config.latency import Load
from ..config.tier import Tier
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.latency import Bench
from ..evidence.store import Store
from ..prompts.plant import seed_of
from ..send.sender import Sender
from ..send.target import Target, fresh_prompt
from ..wire.reply import Problem
from ..wire.request import Turn
from .job import connect_idle, measuring, note_serve, tell_of_deadline
from .load import LoadDriver
from .records import Records, write_records
from .summary import judge_load
from .workload import drawn, replayed

RECORDS_FILE = "records.jsonl"
_TRIES = 3
_PROMPT_TOKENS, _ANSWER_TOKENS = 256, 64


class Benchmark:
    def __init__(self, tier: Tier, load: Load, replay: Records | None = None) -> None:
        self.result = Bench(tier=tier.name, base_url=tier.base_url, seed=seed_of(tier))
        self.workload = replayed(replay, load) if replay else drawn(load, self.result.seed)
        self.result.load = load.model_dump(exclude_unset=bool(replay)) | {
            "concurrency": self.workload.concurrency,
            "replayed": bool(replay),
        }
        self._tier = tier
        self._driver: LoadDriver | None = None

    @property
    def plan(self) -> str:
        return str(self.workload)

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
            prompts = [shape.prompt_tokens - shape.shared_tokens for shape in self.workload.shapes]
            tell_of_deadline(target, prompts, tell)
            try:
                await driver.run()
            finally:
                self._sum_up(driver)
                for path in filter(None, [store.folder(self.result) / RECORDS_FILE, copy]):
                    write_records(path, sorted(driver.records, key=lambda record: record.start))
            if driver.replies:
                known = {found.code for found in self.result.findings}
                faults = await faults_of_ordinary_replies(target)
                self.result.findings += [fault for fault in faults if fault.code not in known]

    def _sum_up(self, driver: LoadDriver) -> None:
        result = self.result
        result.metrics, findings = judge_load(driver, self._tier.latency.limits)
        result.findings += findings
        result.requests = len(driver.records)
        result.errors = sum(record.status != "ok" for record in driver.records)
        result.seconds, result.loop_lag_ms = round(driver.seconds, 3), round(driver.lag_ms, 2)
        result.records_file = RECORDS_FILE


async def faults_of_ordinary_replies(target: Target) -> list[Finding]:
    """Timed replies may be too short for a fault, or run past their end, so ask for others.

    A fault counts only if every try has it, since any model may slip once.
    """
    # A base model has no ordinary reply: it always writes to its cap.
    if not target.protocol.generates or target.api == "completions":
        return []
    steady: dict[str, str] | None = None
    cap = {"max_tokens": target.token_cap(_ANSWER_TOKENS, _PROMPT_TOKENS)}
    for _ in range(_TRIES):
        turns = [Turn("user", fresh_prompt()).message]
        sample = await Sender(target).send(target.request(turns, stream=True, fields=cap))
        found = [*sample.faults]
        if sample.reply.ended_in_thought:
            found.append(Problem("budget-exhausted", "no ordinary reply got past its reasoning"))
        steady = {code: seen for code, seen in found if steady is None or code in steady}
        if not steady:
            break
    return [
        finding(code, seen, engine=target.engine.name)
        for code, seen in (steady or {}).items()
        if code not in target.tier.waived_codes
    ]
