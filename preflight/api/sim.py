"""The simulated serve."""

import tempfile
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..config.file import DEFAULT_PATH, Config, Sections
from ..config.tier import Tier
from ..errors import UsageError, suggest
from ..evidence.observer import SILENT, Observer
from ..evidence.run import Run
from ..evidence.store import Store
from ..gate.plan import make_plan
from ..gate.runner import Gate
from ..sim import server
from ..sim.faults import FAULTS
from ..sim.faults.registry import Fault
from ..sim.settings import SimSettings
from .gate import observed

_DEMO = {"healthy": (), "broken": ("ctx-silent-truncation", "tool-markup-leak")}


def simulate(
    *faults: str, port: int = 0, host: str = "127.0.0.1", **settings: Any
) -> AbstractContextManager[str]:
    """Run a serve with these faults until the `with` block ends, and yield its base URL."""
    known = {field.name for field in fields(SimSettings)} - {"faults"}
    for key in settings.keys() - known:
        raise UsageError(f"unknown setting {key!r}; {suggest(key, known)}")
    return server.simulate(SimSettings(faults=faults, **settings), port, host)


def list_faults() -> dict[str, Fault]:
    """Return the faults that `simulate` takes, by name."""
    return dict(FAULTS)


async def run_demo(
    *, evidence_dir: Path | str | None = None, observer: Observer = SILENT
) -> list[Run]:
    """Gate a healthy simulated serve, and then a broken one."""
    store = Store(Path(evidence_dir or tempfile.mkdtemp(prefix="preflight-demo-")))
    runs = []
    for name, faults in _DEMO.items():
        with simulate(*faults) as url:
            plan = make_plan(Config(DEFAULT_PATH, Sections()), Tier(name=name, base_url=url))
            gate = Gate(plan, store)
            observer.began(gate.evidence, store.root)
            try:
                runs.append(await observed(gate, observer))
            finally:
                if gate.evidence.finished_at:
                    observer.gate_ended(gate.evidence)
    return runs
