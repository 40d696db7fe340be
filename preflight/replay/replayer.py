"""Run one replay, from finding each serve to the verdict."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from time import perf_counter

from ..config.file import Config
from ..config.tier import Tier
from ..evidence.codes import advise, finding
from ..evidence.document import Verdict, verdict_of, worst
from ..evidence.replay import VERDICTS, Replay
from ..evidence.store import Store
from ..gate.recorder import Recorder
from ..latency.job import time_limit
from ..wire.unreachable import UnreachableError
from .credentials import tiers_of_replicas, with_model
from .serve import ServeReplay
from .shrink import MOST_REQUESTS
from .source import ReplaySource
from .stored import StoredFailure

_MOST_EXAMPLES = 3


class Replayer:
    def __init__(
        self,
        source: ReplaySource,
        config: Config,
        tier: Tier,
        settings: Mapping[str, object],
        tell: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        """`settings` are those that the user gave, and `tier` has them already."""
        self._run = run = source.run
        self._config = config
        self._tier = tier
        self._settings = settings
        self._warn = warn
        self._serves = [ServeReplay(stored, config, tell) for stored in source.serves]
        self._recorders: list[Recorder] = []
        self._request_ids, self._began = count(1), perf_counter()
        self.result = Replay(
            tier=run.tier,
            replayed_run_id=run.run_id,
            replayed_urls=[run.base_url, *(replica.base_url for replica in run.replicas)],
            base_url=tier.base_url,
            model=run.model,
            serve=run.serve,
            simulated=run.simulated,
            sent_key=tier.api_key() is not None,
            sent_headers=bool(tier.headers),
            failures=[*(f for serve in self._serves for f in serve.failures), *source.beyond_reach],
        )

    def describe(self) -> str:
        return f"{sum(len(recorder.replies) for recorder in self._recorders)} requests sent again"

    def plan(self, *, shrink: bool) -> list[str]:
        lines = [
            f"{failure.check}: would try {failure.finding.code} again "
            f"on {failure.replica or self.result.base_url}."
            for failure in self.result.failures
        ]
        if lines and shrink:
            lines.append(
                f"Each remaining cause would be shrunk, in up to {MOST_REQUESTS} requests."
            )
        return lines or ["The run has no failure to replay."]

    async def run(self, folder: Path, *, shrink: bool) -> None:
        with time_limit(self._tier.deadline, self.result.findings):
            tiers = [self._tier] * len(self._serves)
            if self._run.replicas and tiers:
                runs = [serve.stored.run for serve in self._serves]
                tiers = await tiers_of_replicas(
                    self._run, runs, self._config, self._tier, self._settings, self._warn
                )
            for serve, tier in zip(self._serves, tiers, strict=True):
                await self._settle(serve, tier, folder)
            for serve, stored in self._to_report():
                await serve.show(stored, shrink=shrink)

    def conclude(self) -> Verdict:
        result = self.result
        for serve, stored in self._to_report():
            serve.show_as_stored(stored)
        for target in [serve.target for serve in self._serves if serve.target][:1]:
            result.model, result.serve = target.model, target.identity
            result.simulated = target.simulated
        result.observations = [seen for e in self._recorders for seen in e.observations(())]
        undecided = [failure for failure in result.failures if failure.outcome == "cannot-tell"]
        if undecided and not result.findings:
            first = f"{undecided[0].finding.code} in {undecided[0].check}: {undecided[0].detail}"
            more = f" (and {len(undecided) - 1} more)" if undecided[1:] else ""
            result.findings.append(finding("replay-undecided", first + more))
        verdicts = [VERDICTS[failure.outcome] for failure in result.failures]
        return worst([*verdicts, verdict_of(result.findings)])

    async def _settle(self, serve: ServeReplay, tier: Tier, folder: Path) -> None:
        recorder = Recorder(serve.stored.replica and tier.base_url, self._request_ids, self._began)
        recorder.folder = folder
        self._recorders.append(recorder)
        try:
            if not self._settings.get("model"):
                tier = await with_model(tier, serve.stored.run)
            await serve.settle(tier, recorder, Store(folder / "checks"))
        except UnreachableError as error:
            serve.never_reached(error)
            self.result.findings.append(finding(*error.problem, effect="inconclusive"))
            advise(self.result.findings[-1:], tier.given)

    def _to_report(self) -> list[tuple[ServeReplay, StoredFailure]]:
        """Pick one failure for each cause that still fails, or else for each undecided cause."""
        chosen: dict[str, tuple[ServeReplay, StoredFailure]] = {}
        for outcome in ("still-failing", "cannot-tell"):
            for serve in self._serves:
                for code, stored in serve.by_cause(outcome).items():
                    chosen.setdefault(code, (serve, stored))
            if chosen:
                break
        return [*chosen.values()][:_MOST_EXAMPLES]
