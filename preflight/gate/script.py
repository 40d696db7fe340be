"""The gate, for a Python script."""

from pathlib import Path

from ..config.file import load_config
from ..evidence.run import Run
from ..evidence.store import Store
from .plan import make_plan
from .runner import Gate


async def run_gate(
    tier: str | None = None,
    *,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    **settings: object,
) -> Run:
    """Gate a tier, write its evidence and return it. `settings` are tier keys, as flags are."""
    loaded = load_config(Path(config) if config else None)
    plan = make_plan(loaded, loaded.tier(tier, settings))
    return await Gate(plan, Store(Path(evidence_dir or loaded.evidence_dir))).run()
