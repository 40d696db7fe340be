"""Verify evidence, change the router, and account for GPU memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..config import units
from ..config.file import Config
from ..config.tier import Tier
from ..errors import UsageError, suggest
from ..evidence.document import ALL_TIERS
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import SILENT, Observer
from ..evidence.promotion import Ledger, Receipt, Verification
from ..gate.plan import make_plan
from ..gpus.ledger import take_ledger
from ..promote.change import Invocation
from ..promote.promotion import Promotion, PromotionTerms
from ..promote.rollback import Rollback
from ..promote.verify import RESTART_UNKNOWN, EvidenceTerms, verify
from ..replicas.gate import open_gate
from ..replicas.members import find_members
from .gate import observed
from .settings import choose_tier, open_config, seconds, warn_unused


async def run_verify(
    tier: str | Tier | None = None,
    *,
    evidence: Path | str | None = None,
    max_age: float | str = "1h",
    allow_simulated: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Verification:
    """Say whether stored evidence vouches for the serve that is running now.

    A serve that reports no start time may have restarted unseen, so it is gated again.
    """
    loaded, store = open_config(config, evidence_dir)
    terms = EvidenceTerms(seconds("max_age", max_age), allow_simulated)
    warn_unused(observer, settings, ["seed"], "verify plants no value")
    plan = make_plan(loaded, choose_tier(loaded, tier, settings))
    result = Verification(tier=plan.tier.name)
    if dry_run:
        urls = ", ".join((await find_members(loaded, plan.tier)).urls)
        observer.planned([f"would read {store.root / result.tier}, and probe {urls}"])
        return result
    observer.began(result, store.root)
    await verify(result, plan, store, terms, Path(evidence) if evidence else None)
    if any(found.code == RESTART_UNKNOWN for found in result.findings):
        observer.tell("the serve does not report when it started, so it is gated again")
        run = await observed(await open_gate(plan, store), observer)
        result.findings.clear()
        await verify(result, plan, store, terms, just_run=run.run_id)
    return result


async def run_promote(
    tier: str | Tier | None = None,
    *,
    candidate: Path | str,
    remove_route: str | Sequence[str] = (),
    yes: bool = False,
    max_age: float | str = "1h",
    allow_simulated: bool = False,
    used_mib: Mapping[str, int | str] | None = None,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Receipt:
    """Gate a tier, install `candidate` as the router's config, and prove the route or undo it.

    Nothing is changed without `yes`, or the observer's confirmation. `remove_route` names the
    routes that the candidate is meant to drop.
    """
    loaded, store = open_config(config, evidence_dir)
    plan = make_plan(loaded, choose_tier(loaded, tier, settings))
    terms = PromotionTerms(
        seconds("max_age", max_age),
        allow_simulated,
        Path(candidate),
        _reported(used_mib, loaded),
        (remove_route,) if isinstance(remove_route, str) else tuple(remove_route),
    )
    promotion = Promotion(Invocation(loaded, plan.tier, store, observer, dry_run, yes), plan, terms)
    observer.began(promotion.receipt, store.root)
    await promotion.run()
    return promotion.receipt


async def run_rollback(
    tier: str | Tier | None = None,
    *,
    yes: bool = False,
    force: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Receipt:
    """Return to the router's config from before the last promotion."""
    loaded, store = open_config(config, evidence_dir)
    warn_unused(observer, settings, ["seed"], "rollback plants no value")
    chosen = choose_tier(loaded, tier, settings)
    rollback = Rollback(Invocation(loaded, chosen, store, observer, dry_run, yes), force=force)
    observer.began(rollback.receipt, store.root)
    await rollback.run()
    return rollback.receipt


async def run_ledger(
    tier: str | None = None,
    *,
    used_mib: Mapping[str, int | str] | None = None,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    observer: Observer = SILENT,
) -> Ledger:
    """Compare declared GPU memory with real use. With a tier, ask whether that tier fits."""
    loaded, store = open_config(config, evidence_dir)
    admitting = loaded.tier(tier) if tier else None
    reported = _reported(used_mib, loaded)
    ledger = Ledger(tier=admitting.name if admitting else ALL_TIERS)
    has_gpus = admitting.gpu if admitting else loaded.sections.gpus
    observer.began(ledger, store.root)
    with lifecycle(ledger, store if has_gpus else None):
        await take_ledger(ledger, loaded, reported, admitting=admitting)
    return ledger


def _reported(used_mib: Mapping[str, int | str] | None, config: Config) -> dict[str, int]:
    """Parse `used_mib`. The name may be left out if the config has only one GPU."""
    gpus, reported = list(config.sections.gpus), {}
    for given, figure in (used_mib or {}).items():
        name = given or (gpus[0] if len(gpus) == 1 else "")
        if name not in gpus:
            raise UsageError(f"`used_mib`: there is no GPU {name!r}; {suggest(name, gpus)}")
        if name in reported:
            raise UsageError(f"`used_mib`: {name} is given twice")
        try:
            reported[name] = units.size(str(figure).removesuffix("MiB").strip())
        except ValueError:
            raise UsageError(f"`used_mib`: {figure!r} is not a whole number of MiB") from None
    return reported
