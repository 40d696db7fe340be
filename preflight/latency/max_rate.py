"""Run the search for the highest rate on one serve, and store what it found."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

from ..config.latency import Load
from ..config.tier import Tier
from ..errors import UsageError
from ..evidence.codes import Effect, finding
from ..evidence.document import Finding
from ..evidence.latency import Bench, RateStep
from ..evidence.store import Store
from ..generate.chance import chance_of_at_least
from ..prompts.plant import Plant, seed_of
from ..send.sender import Sender
from ..send.target import Target
from .bench import RECORDS_FILE, faults_of_ordinary_replies
from .job import connect_idle, measuring, note_serve
from .load import LoadDriver
from .rate_search import REQUESTS_A_RATE, RESOLUTION, RateSearch
from .records import Records, write_records
from .statistics import fewest_for
from .steps import judge_step
from .summary import broken_replies, estimates, limits_exceeded
from .workload import Workload

# With fewer output tokens, a model may not get as far as the number that it is asked for.
_FEWEST_TOKENS_TO_ANSWER = 16
_USUAL_SLIPS, _FALSE_ALARM = 0.005, 0.001


class MaxRate:
    def __init__(self, tier: Tier, load: Load, requests: int | None) -> None:
        """`requests` is the number to send at each rate, if the user has chosen it."""
        if not tier.latency.limits:
            raise UsageError(
                "`max_rate` needs a limit to hold, such as ttft_p95_ms in the tier's [latency]"
            )
        self._requests = requests or max(REQUESTS_A_RATE, load.requests)
        if self._requests < (fewest := fewest_for(0.95)):
            raise UsageError(f"`max_rate` needs at least {fewest} `requests` at each rate")
        self.result = Bench(tier=tier.name, base_url=tier.base_url, seed=seed_of(tier))
        self.result.load = load.model_dump() | {"concurrency": None, "rate": None}
        self.result.limits = tier.latency.limits
        self._tier, self._load = tier, load
        self._driver: LoadDriver | None = None
        self._best: LoadDriver | None = None
        # These are the codes of replies that came whole, and were broken.
        self._broken = set[str]()

    @property
    def plan(self) -> str:
        return (
            "more and more streams until its throughput stops rising, and then "
            f"{self._requests:,} or more requests at each of about five rates"
        )

    def describe(self) -> str:
        if (driver := self._driver) is None:
            return "waiting for the serve"
        done = f"{driver.done:,} of {len(driver.workload.shapes):,} requests done"
        return f"load {len(self.result.steps) + 1}: {done}"

    async def run(
        self,
        store: Store,
        tell: Callable[[str], None],
        *,
        allow_busy: bool,
        copy: Path | None = None,
    ) -> None:
        result, tier = self.result, self._tier
        with measuring(result, store, tier.deadline, tier.given):
            target = await connect_idle(tier, allow_busy=allow_busy)
            result.findings += note_serve(result, target)

            async def measure(workload: Workload) -> RateStep:
                step = await self._measure(target, workload)
                tell(f"{step.name}: {step.detail or 'held'}")
                store.save(result)
                return step

            search = RateSearch(self._load, self._requests, result.seed, measure)
            if not (quiet := await self._sound_when_quiet(search, target)):
                return
            none_held = False
            try:
                await search.run(quiet)
                assert search.bound
                none_held = result.max_rate is None and bool(search.bound.faults)
                result.findings += self._about_the_bound(search.bound)
            finally:
                result.findings += self._about_faults(none_held=none_held)
                self._keep_best([store.folder(result) / RECORDS_FILE, *filter(None, [copy])])

    async def _measure(self, target: Target, workload: Workload) -> RateStep:
        result = self.result
        can_answer = target.protocol.generates and target.api != "completions"
        if can_answer and self._load.output_tokens >= _FEWEST_TOKENS_TO_ANSWER:
            plant = Plant(f"{result.seed}:{len(result.steps)}")
            numbers = [plant.number() for _ in workload.shapes[:10_000]]
            shapes = [
                replace(shape, number=numbers[index % len(numbers)])
                for index, shape in enumerate(workload.shapes)
            ]
            workload = Workload(shapes, workload.concurrency)
        self._driver = driver = LoadDriver(target, workload)
        await driver.prepare()
        await driver.run()
        step = judge_step(driver, result.limits)
        if step.faults:
            self._broken |= {found.code for found in broken_replies(driver)}
        elif self._has_too_many_wrong(step):
            seen = f"{step.requests - step.right:,} of {step.requests:,} answers were wrong"
            step.broke, step.detail, step.faults = "answers", seen, [finding("wrong-answer", seen)]
        result.steps.append(step)
        if driver.failures:
            await Sender(target).require_life()
        if step.rate and not step.broke:
            self._best, result.load["rate"] = driver, step.rate
            result.max_rate = float(f"{step.rate * step.right / step.requests:.4g}")
        return step

    def _has_too_many_wrong(self, step: RateStep) -> bool:
        """A model may miss some answers when it is alone, but no more of them under load."""
        wrong = step.requests - step.right
        sound = [earlier for earlier in self.result.steps if earlier.broke != "answers"]
        usual = (sum(s.requests - s.right for s in sound) + 1) / (
            sum(s.requests for s in sound) + 2
        )
        is_more = chance_of_at_least(wrong, step.requests, max(usual, _USUAL_SLIPS)) < _FALSE_ALARM
        return is_more or wrong > step.requests / 2

    def _is_wrong_only_under_load(self) -> bool:
        """Compare the two counts, since a model's usual rate of slips is only an estimate."""
        steps = self.result.steps
        sound = [step for step in steps if not step.faults]
        loaded = [s for s in steps if any(fault.code == "wrong-answer" for fault in s.faults)]
        slips, asked = sum(s.requests - s.right for s in sound), sum(s.requests for s in sound)
        return any(
            chance_of_at_least(wrong, wrong + slips, requests / (requests + asked))
            < _FALSE_ALARM / len(steps)
            for wrong, requests in ((s.requests - s.right, s.requests) for s in loaded)
        )

    async def _sound_when_quiet(self, search: RateSearch, target: Target) -> RateStep | None:
        """Return the load of one request at a time, unless it shows that no rate can hold."""
        result, quiet = self.result, await search.quiet()
        if not quiet.broke and limits_exceeded(quiet.latencies, result.limits):
            # In so few requests, one hiccup may be the whole tail.
            quiet = await search.quiet(fewest_for(0.95))
        found = [*quiet.faults]
        if not found:
            for seen in limits_exceeded(quiet.latencies, result.limits):
                code = "latency-unproven" if quiet.client_was_busy else "latency-over-limit"
                found.append(finding(code, f"even with one request at a time, {seen}"))
            for name in sorted(result.limits.keys() - quiet.latencies.keys()):
                found.append(finding("latency-unproven", f"no reply had the tokens for {name}"))
            found += await faults_of_ordinary_replies(target)
        assert self._driver
        lengths = [r.output_tokens for r in self._driver.records if r.output_tokens]
        if not found and lengths and median(lengths) < self._load.output_tokens / 2:
            seen = f"replies have about {median(lengths):g} of {self._load.output_tokens} tokens"
            fix = "This serve can't be told to run to the cap. Ask for fewer output tokens."
            found.append(finding("replies-shorter", seen, fix=fix))
        result.findings += found
        return None if any(fault.verdict != "pass" for fault in found) else quiet

    def _about_faults(self, *, none_held: bool) -> Iterator[Finding]:
        """An overloaded serve may refuse or drop requests, but it must not answer them wrongly."""
        result = self.result
        faults = {fault.code: (step, fault) for step in result.steps for fault in step.faults}
        for code, (step, fault) in faults.items():
            seen = f"at {step.name}, {fault.message}"
            if code == "wrong-answer" and not none_held and self._is_wrong_only_under_load():
                yield finding("batch-corrupts", seen, engine=result.serve.engine)
            else:
                effect: Effect = "fails" if none_held or code in self._broken else "warns"
                yield finding(code, seen, fix=fault.fix, effect=effect)

    def _about_the_bound(self, bound: RateStep) -> Iterator[Finding]:
        result, promised = self.result, self._load.rate
        is_the_client = bound.broke == "client" or (not bound.broke and bound.client_was_busy)
        result.limited_by = "client" if is_the_client else bound.broke or "throughput"
        if is_the_client:
            seen = f"this client was the limit at {bound.name}, so the serve may sustain more"
            fix = "Run it on a faster or idle machine, or measure one replica at a time."
            yield finding("client-bottleneck", seen, effect="inconclusive", fix=fix)
        elif result.max_rate is None:
            if not bound.faults:
                yield finding("latency-over-limit", f"even at {bound.name}, {bound.detail}")
        elif promised and promised > RESOLUTION * result.max_rate:
            seen = f"the tier's rate is {promised:g} a second, and {result.max_rate:g} is sustained"
            yield finding("latency-over-limit", seen)

    def _keep_best(self, paths: list[Path]) -> None:
        """Give the result the figures and the records of the highest rate that held."""
        if (driver := self._best) is None:
            return
        result = self.result
        result.metrics = estimates(Records.of(driver.records), driver.seconds)
        for metric in result.metrics:
            metric.limit = result.limits.get(metric.name)
        result.requests = result.load["requests"] = len(driver.records)
        result.seconds, result.loop_lag_ms = round(driver.seconds, 3), round(driver.lag_ms, 2)
        result.records_file = RECORDS_FILE
        for path in paths:
            write_records(path, sorted(driver.records, key=lambda record: record.start))
