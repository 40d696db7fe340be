"""The waivers that a run needs."""

from pathlib import Path

from ..errors import UsageError
from ..evidence.history import read_history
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

    With no `run`, the tier's newest is used, or an earlier failure that no later run has tested.
    """
    loaded, store = open_config(config, evidence_dir)
    if run is not None and tier:
        raise UsageError("give a RUN or `tier`, not both")
    if run is None:
        name = tier or choose_tier(loaded, None, {}).name
        standing = read_history(store, name).standing_run()
        run = store.newest_path(Run, name) if standing is None else store.folder(standing)
    if not isinstance(run, Run):
        path = Path(run)
        stored = read_any(path / Run.FILE_NAME if path.is_dir() else path)
        if not isinstance(stored, Run):
            raise UsageError(f"{path} is not the result of one gate run; give its preflight.json")
        run = stored
    configured = loaded.tier(run.tier).waivers if run.tier in loaded.sections.tiers else []
    return narrowest_waivers(run, configured)
