"""Choose the serve for a replay. Never send credentials to a URL that only the run file names."""

from collections.abc import Callable, Mapping

from ..agents.profiles import TITLES
from ..config.fields import validate
from ..config.file import Config
from ..config.tier import BARE_TIER, Tier
from ..config.urls import same_serve
from ..evidence.run import Run
from ..replicas.members import find_members
from ..send.connect import discover

_CREDENTIALS: dict[str, object] = {"api_key_env": None, "headers": {}, "extra_body": {}}
# These come from the run, so that a looser config today can't hide its failure.
_DEMANDS = (
    *("needle_ctx", "needles", "tool_batch", "shared_prefix_tokens", "max_concurrency"),
    *("answer_tokens", "reasoning_tokens", "thinking_mode", "reasoning_effort"),
    *("temperature", "top_p", "waive"),
)
_ABOUT_THE_NAME = {"model-not-found", "model-not-listed"}


def tier_for(
    run: Run,
    config: Config,
    chosen: str | Tier | None,
    settings: Mapping[str, object],
    warn: Callable[[str], None],
) -> Tier:
    """Return a tier with the user's address and credentials, and the run's demands and seed."""
    named = chosen or (run.tier if run.tier in config.sections.tiers else None)
    own_url = config.tier(named).base_url if named else config.sections.defaults.get("base_url")
    if chosen or settings.get("base_url"):
        tier = config.tier(named, settings)
    else:
        tier = config.tier(named, {**settings, "base_url": _stored(run).base_url})
        if not same_serve(str(own_url), run.base_url):
            tier = _without_credentials(tier, settings, warn)
    stored = _stored(run)
    demands = {key: getattr(stored, key) for key in (*_DEMANDS, "api", "latency")}
    if not stored.latency.limits:
        del demands["latency"]
    # A value that nobody chose stays unset, so that it still shrinks to a small window.
    differing = {key: value for key, value in demands.items() if value != getattr(tier, key)}
    was_lowered = any(found.code == "window-lowered" for found in run.findings())
    was_chosen = run.tier != BARE_TIER or not {"needle", "long-input"}.isdisjoint(run.checks)
    if was_chosen and not was_lowered and "needle_ctx" in stored.model_fields_set:
        differing["needle_ctx"] = stored.needle_ctx
    return tier.model_copy(update=differing | {"seed": run.seed})


async def tiers_of_replicas(
    run: Run,
    replicas: list[Run],
    config: Config,
    tier: Tier,
    settings: Mapping[str, object],
    warn: Callable[[str], None],
) -> list[Tier]:
    """Return each replica's own tier, or `tier` for all if it was not part of the run."""
    own_urls = [run.base_url, *(replica.base_url for replica in replicas)]
    if not any(same_serve(url, tier.base_url) for url in own_urls):
        return [tier.model_copy(update={"seed": replica.seed}) for replica in replicas]
    members = await find_members(config, tier.model_copy(update={"only_replicas": ()}))
    tiers = []
    for replica in replicas:
        known = next((t for t in members.asked if same_serve(t.base_url, replica.base_url)), None)
        if known is None:
            there = tier.model_copy(update={"base_url": _stored(replica).base_url})
            known = _without_credentials(there, settings, warn)
        tiers.append(known.model_copy(update={"seed": replica.seed}))
    return tiers


async def with_model(tier: Tier, run: Run) -> Tier:
    """Use the run's model if it is served, or else the config's, or a new serve's only one."""
    if run.model is None:
        return tier
    as_run = tier.model_copy(update={"model": run.model})
    listed = (await discover(as_run)).model_names
    if run.model in listed or not listed:
        return as_run
    if tier.model in listed:
        return tier
    is_another = not same_serve(tier.base_url, run.base_url)
    if is_another and _ABOUT_THE_NAME.isdisjoint(found.code for found in run.findings()):
        return tier.model_copy(update={"model": None})
    return as_run


def _without_credentials(
    tier: Tier, settings: Mapping[str, object], warn: Callable[[str], None]
) -> Tier:
    withheld = {k: v for k, v in _CREDENTIALS.items() if getattr(tier, k) and k not in settings}
    if withheld:
        warn(
            f"only the run names {tier.base_url}, so it does not get the config's "
            f"{', '.join(withheld)}; name it with `base_url`"
        )
    return tier.model_copy(update=withheld)


def _stored(run: Run) -> Tier:
    kept = run.tier_settings
    table = {key: kept[key] for key in (*_DEMANDS, "api", "latency") if kept.get(key) is not None}
    if isinstance(latency := table.get("latency"), dict):
        table["latency"] = {key: value for key, value in latency.items() if value is not None}
    # A capture is known only by its hash, so only the profiles that we ship can be named again.
    if isinstance(clients := kept.get("clients"), list):
        table["clients"] = [client for client in clients if str(client) in TITLES]
    table |= {"name": run.tier, "base_url": run.base_url, "seed": run.seed}
    return validate(Tier, table, lambda keys: f"the run is damaged: {'.'.join(keys)}")
