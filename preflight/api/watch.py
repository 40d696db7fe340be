"""Watch tiers in production."""

import math
from collections.abc import Mapping
from pathlib import Path

import anyio

from ..config.file import Config
from ..config.secrets import secret_in_variable
from ..config.tier import Tier
from ..config.units import spoken_duration
from ..config.urls import host_of
from ..errors import UsageError, innermost
from ..evals.check import with_vector_drift
from ..evidence.document import ALL_TIERS
from ..evidence.observer import SILENT, Observer
from ..evidence.watch import Watches
from ..gate.plan import Plan, make_plan
from ..notify.webhook import Webhook
from ..replicas.members import find_members
from ..report import html
from ..report.formats import Report
from ..send.apis import over_its_own_api
from ..watch.routes import make_app
from ..watch.server import DEFAULT_ADDRESS, parse_address, serving
from ..watch.watcher import Watcher
from .settings import choose_tier, choose_tiers, open_config, parsed, replay_flags, seconds


async def run_watch(
    *tiers: str | Tier,
    listen: str = DEFAULT_ADDRESS,
    every: float | str = 30,
    duration: float | str | None = None,
    notify_env: str | None = None,
    token_env: str | None = None,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Watches:
    """Probe these tiers, or all of the config's, and serve their verdicts over HTTP.

    It runs until it is cancelled or `duration` has passed, and returns the last state.
    """
    host, port = parsed("listen", parse_address, listen)
    if not (every := seconds("every", every)):
        raise UsageError("`every` must be above 0")
    limit = math.inf if duration is None else seconds("duration", duration)
    webhook = None if notify_env is None else Webhook(notify_env, observer.warn)
    token = None if token_env is None else secret_in_variable("token_env", token_env)
    loaded, store = open_config(config, evidence_dir)
    flags = replay_flags(loaded, evidence_dir, settings)
    if not tiers and settings.get("base_url") and not dry_run:
        tiers = (await over_its_own_api(choose_tier(loaded, None, settings)),)

    def plans_in(config: Config) -> list[Plan]:
        chosen = _chosen(config, tiers, settings)
        # One seed would give every probe the same values, which a cache could answer.
        unseeded = (tier.model_copy(update={"seed": None}) for tier in chosen)
        return [with_vector_drift(make_plan(config, tier), store) for tier in unseeded]

    plans, summary = plans_in(loaded), Watches(tier=ALL_TIERS)
    if dry_run:
        lines = [line for plan in plans for line in await _describe(plan, every)]
        observer.planned([*lines, f"It would listen on {listen}."])
        return summary
    watcher = Watcher(store, every, webhook, flags, observer)
    html.render(Report([summary]))  # The first request need not wait for the templates to compile.
    async with serving(make_app(watcher, token), host, port) as summary.url:
        if not token and (host in ("0.0.0.0", "::") or host_of(summary.url) != "localhost"):
            observer.warn("anyone who can reach this port can start a gate; see `token_env`")
        try:
            async with anyio.create_task_group() as group:
                watcher.follow(plans, group)
                group.start_soon(
                    watcher.reload_on_sighup,
                    lambda: plans_in(open_config(config, evidence_dir)[0]),
                    group,
                )
                observer.began(summary, store.root)
                observer.tell(f"watching {', '.join(watcher.tiers)} at {summary.url}")
                try:
                    await anyio.sleep(limit)
                finally:
                    summary.tiers = (last := watcher.snapshot()).tiers
                    summary.finish(last.verdict)
                    group.cancel_scope.cancel()
        except BaseExceptionGroup as errors:
            raise innermost(errors) from None
    return summary


def _chosen(
    config: Config, tiers: tuple[str | Tier, ...], settings: Mapping[str, object]
) -> list[Tier]:
    if not tiers and (settings.get("base_url") or not config.sections.tiers):
        return [choose_tier(config, None, settings)]
    return choose_tiers(config, tiers, settings)


async def _describe(plan: Plan, every: float) -> list[str]:
    what = (
        f"{plan.tier.name}: would probe {plan.tier.base_url} every {spoken_duration(every)}, "
        f"and run {', '.join(plan.names)} on a replica that is new or has restarted."
    )
    return [what, *(await find_members(plan.config, plan.tier)).listed()]
