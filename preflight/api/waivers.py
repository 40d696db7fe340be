"""The waivers that a run needs."""

from pathlib import Path

from ..errors import UsageError
from ..evidence.kinds import read_any
from ..evidence.run import Run
from ..gate.narrowest import WaiverList, narrowest_waivers
from .settings import choose_tier, open_config


def list_waivers(
    run: Run | Path | str | None = None,
    *,
    tier: str | None = None,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
) -> WaiverList:
    """Return the narrowest waivers that pass a gate run, given as a result, a folder or a file.

    With no `run`, the tier's newest is used.
    """
    loaded, store = open_config(config, evidence_dir)
    if run is not None and tier:
        raise UsageError("give a RUN or `tier`, not both")
    if isinstance(run, Run):
        return narrowest_waivers(run)
    path = Path(run) if run else store.newest_path(Run, tier or choose_tier(loaded, None, {}).name)
    stored = read_any(path / Run.FILE_NAME if path.is_dir() else path)
    if not isinstance(stored, Run):
        raise UsageError(f"{path} is not the result of one gate run; give its preflight.json")
    return narrowest_waivers(stored)
