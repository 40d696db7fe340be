"""Grade traffic that was already answered."""

from collections.abc import Iterable
from pathlib import Path

from ..audit.auditor import Auditor
from ..config.tier import BARE_TIER, Tier
from ..errors import UsageError
from ..evals.expiry import expire_prompts
from ..evidence.audit import Audit
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import SILENT, Observer
from .settings import open_config, parsed


async def run_audit(
    *logs: Path | str,
    route: str | None = None,
    max_fault_rate: float | str = 0.01,
    tier: str | Tier | None = None,
    show_prompts: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
) -> Audit:
    """Hold the replies in these logs to the rules for any traffic. Nothing is sent.

    `route` keeps only the rows for that model name. The result is kept under `tier`, whose waivers
    apply. It quotes no reply, unless `show_prompts` is set.
    """
    loaded, store = open_config(config, evidence_dir)
    paths = _files(logs)
    chosen = loaded.tier(tier) if tier else None
    result = Audit(
        tier=chosen.name if chosen else BARE_TIER,
        logs=[*map(str, paths)],
        route=route,
        max_fault_rate=parsed("max_fault_rate", _share, max_fault_rate),
    )
    if dry_run:
        observer.planned([f"would grade the replies in {', '.join(result.logs)}."])
        return result
    auditor = Auditor(result, paths, chosen.waived_codes if chosen else (), quotes=show_prompts)
    observer.began(result, store.root)
    with lifecycle(result, store, auditor.conclude), observer.progress(auditor.describe):
        await auditor.run()
    expire_prompts(loaded)
    return result


def _files(logs: Iterable[Path | str]) -> list[Path]:
    # A file that is named twice would count each fault twice.
    paths = [*{Path(log).resolve(): Path(log) for log in logs}.values()]
    if not paths:
        raise UsageError("name at least one log")
    for path in paths:
        if not path.exists() or path.is_dir():
            raise UsageError(f"{path}: it is not a file")
    return paths


def _share(value: object) -> float:
    text = str(value)
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= share < 1:
        raise ValueError("it must be at least 0 and under 1, such as 0.01 for 1%")
    return share
