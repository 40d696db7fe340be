"""A canary's latency against a control's: live, from records, or from Prometheus."""

from dataclasses import dataclass
from pathlib import Path

from ..config import units
from ..config.endpoint import Endpoint
from ..config.fields import validate
from ..config.file import Config
from ..config.secrets import without_secrets
from ..config.tier import BARE_TIER, Tier
from ..config.urls import looks_like_url
from ..errors import UsageError, suggest
from ..evidence.latency import Arm, Canary
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import SILENT, Observer
from ..evidence.store import Store
from ..latency.canary.attribution import attribute
from ..latency.canary.compare import compare, note_confounds
from ..latency.canary.histograms import compare_histograms
from ..latency.canary.live import LiveCanary
from ..latency.job import measuring
from ..latency.records import read_records
from ..latency.workload import drawn, replayed
from ..prompts.plant import seed_of
from ..wire.client import Client
from ..wire.prometheus import Prometheus, matchers
from .bench import choose_load, take_load_settings
from .settings import open_config, seconds, warn_unused

_PROMETHEUS_WINDOW_S = 3600
_PROMETHEUS_DEADLINE_S = 600


async def run_canary(
    control: str | Path | Tier,
    canary: str | Path | Tier,
    *,
    tier: str | None = None,
    prometheus: str | None = None,
    window: float | str | None = None,
    skip_warmup: float | str = 0,
    replay: Path | str | None = None,
    allow_busy: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Canary:
    """Compare two tiers or URLs, two files of records, or with `prometheus` two label selectors.

    `tier` is the one that files or selectors are about. `settings` override the tiers' keys, and
    those of the load.
    """
    loaded, store = open_config(config, evidence_dir)
    of_load = take_load_settings(settings)
    arms, warmup = (control, canary), seconds("skip_warmup", skip_warmup)
    job = _CanaryJob(arms, tier, settings, warmup, loaded, store, dry_run, observer)
    if not prometheus:
        warn_unused(observer, {"window": window}, ["window"], "it is for `prometheus`")
        if all(map(job.is_live, arms)):
            return await job.live(of_load, replay, allow_busy)

    unused = ["timeout", "seed", "allow_busy"]
    if not prometheus:
        unused += ["api_key_env", "deadline"]
    warn_unused(observer, settings | {"allow_busy": allow_busy}, unused, "no serve is asked")
    if of_load or replay:
        raise UsageError(f"`{next(iter(of_load), 'replay')}` is for two live tiers")
    if prometheus:
        window = _PROMETHEUS_WINDOW_S if window is None else window
        return await job.from_prometheus(prometheus, seconds("window", window))
    return job.from_files()


@dataclass(frozen=True)
class _CanaryJob:
    arms: tuple[str | Path | Tier, str | Path | Tier]
    tier: str | None
    settings: dict[str, object]
    skip_warmup: float
    config: Config
    store: Store
    dry_run: bool
    observer: Observer

    @property
    def names(self) -> list[str]:
        return [arm.name if isinstance(arm, Tier) else str(arm) for arm in self.arms]

    def is_live(self, arm: str | Path | Tier) -> bool:
        if isinstance(arm, str):
            return arm in self.config.sections.tiers or looks_like_url(arm)
        return isinstance(arm, Tier)

    async def live(
        self, of_load: dict[str, object], replay: Path | str | None, allow_busy: bool
    ) -> Canary:
        control, canary = map(self._live_tier, self.arms)
        if self.tier not in (None, canary.name):
            raise UsageError("`tier` is for files and selectors; a live result is about `canary`")
        result = self._result(canary, "live")
        result.seed = seed = seed_of(canary)
        load, records = choose_load(canary, of_load, replay)
        workload = replayed(records, load) if records else drawn(load, seed)
        if self.dry_run:
            serves = f"{control.base_url} and {canary.base_url}"
            self.observer.planned([f"would send each of {serves} {workload}."])
            return result
        if BARE_TIER not in (control.name, canary.name):
            attribute(result, control, canary, self.config.sections.rules)
        live = LiveCanary(result, control, canary, workload)
        self.observer.began(result, self.store.root)
        with self.observer.progress(live.describe):
            self.observer.tell(f"each arm gets {workload}")
            await live.run(self.store, allow_busy=allow_busy, skip_warmup=self.skip_warmup)
        return result

    def from_files(self) -> Canary:
        for arm, name in zip(self.arms, self.names, strict=True):
            if not self.is_live(arm) and not Path(name).exists():
                known = suggest(name, self.config.sections.tiers)
                raise UsageError(f"{name} is no file and no tier; {known}")
        if any(map(self.is_live, self.arms)):
            raise UsageError("`control` and `canary` must both be tiers, or both be files")
        result = self._result_about_a_tier("records")
        control, canary = (read_records(Path(name)) for name in self.names)
        if control.errors == len(control):
            raise UsageError(f"{self.names[0]}: no record has the status ok")
        for name, records in zip(self.names, (control, canary), strict=True):
            if self.skip_warmup and not records.has_starts:
                raise UsageError(f"`skip_warmup`: {name}: {records.why_no_starts}")
        control, canary = control.after(self.skip_warmup), canary.after(self.skip_warmup)
        if self.dry_run:
            self.observer.planned([f"would compare {len(control):,} records with {len(canary):,}."])
            return result
        self.observer.began(result, self.store.root)
        with lifecycle(result, self.store):
            compare(result, control, canary)
            note_confounds(result, control, canary)
        return result

    async def from_prometheus(self, address: str, window: float) -> Canary:
        result = self._result_about_a_tier("prometheus")
        given = {"base_url": address, "api_key_env": self.settings.get("api_key_env")}
        endpoint = validate(Endpoint, given, lambda keys: "`prometheus`")
        url, selectors = units.http_url(address), [matchers(name) for name in self.names]
        if self.dry_run:
            self.observer.planned([f"would read {' and '.join(selectors)} from {url}."])
            return result
        # It has been checked as a tier's key.
        deadline = units.duration(self.settings.get("deadline", _PROMETHEUS_DEADLINE_S))
        self.observer.began(result, self.store.root)
        with measuring(result, self.store, deadline, endpoint.given):
            server = Prometheus(Client(endpoint), url, window)
            await compare_histograms(result, server, self.skip_warmup)
        return result

    def _live_tier(self, arm: str | Path | Tier) -> Tier:
        if isinstance(arm, Tier) or arm in self.config.sections.tiers:
            return self.config.tier(arm, self.settings)
        return self.config.tier(None, self.settings | {"base_url": arm})

    def _result(self, tier: Tier, source: str) -> Canary:
        control, canary = (Arm(source=name) for name in self.names)
        limits = tier.model_dump(include={"max_ratio", "max_error_rise", "max_error_rate"})
        return Canary.model_validate(
            {"tier": tier.name, "source": source, "control": control, "canary": canary, **limits}
        )

    def _result_about_a_tier(self, source: str) -> Canary:
        # With no tier there is no serve, but max_ratio and [defaults] are still a tier's keys.
        nowhere = {} if self.tier else {"base_url": "unused"}
        tier = self.config.tier(self.tier, self.settings | nowhere)
        result = self._result(tier, source)
        result.canary.settings = without_secrets(tier.settings) if self.tier else None
        return result
