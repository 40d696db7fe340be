"""Remove users' prompts from evidence that is older than `keep_days`."""

import fnmatch
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path

from ..config.file import Config
from ..evidence.audit import Audit
from ..evidence.document import now
from ..evidence.evals import Comparison, Eval
from ..evidence.kinds import read_any
from ..evidence.nightly import Night
from ..evidence.privacy import CASES, holds_prompts, private_suites, without_prompts
from ..evidence.replay import Replay
from ..evidence.run import Run
from ..evidence.store import Store, UnreadableError, write
from .reference import FILE_NAME as REFERENCE
from .stored import open_eval

_log = logging.getLogger(__name__)
_EVALS = (Eval.FILE_NAME, "control.json", "candidate*.json", REFERENCE)
_VERDICTS = tuple(kind.FILE_NAME for kind in (Comparison, Night, Run, Replay, Audit))
_NAMES = (*_EVALS, *_VERDICTS)


def expire_prompts(config: Config) -> None:
    """Expire them in every tier's folder, since some tiers, such as `adhoc`, have no nights."""
    if keep_days := config.sections.keep_days:
        store, cutoff = Store(config.evidence_dir), now() - timedelta(days=min(keep_days, 100_000))
        with suppress(FileNotFoundError, NotADirectoryError):
            for folder in store.root.iterdir():
                with suppress(PermissionError):
                    _expire_tier(store, folder.name, cutoff)


def _expire_tier(store: Store, tier: str, cutoff: datetime) -> None:
    """Delete old evals of the user's files. Other results stay, without the prompts."""
    old = [folder for folder in store.run_folders(tier) if folder.name < run_id_at(cutoff)]
    # The copies of the newest results lie beside the run folders.
    copies = [path for name in _NAMES for path in (store.root / tier).glob(name)]
    for path in [*copies, *chain.from_iterable(map(_results_below, old))]:
        try:
            _expire(path, cutoff, is_in_old_run=path not in copies)
        except (UnreadableError, OSError) as error:
            _log.debug("%s: not expiring %s: %s", tier, path, error)
    for folder in old:
        # This removes only a folder that is empty now.
        with suppress(OSError):
            folder.rmdir()


def _results_below(run_folder: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(run_folder):
        subfolders[:] = [name for name in subfolders if name != "requests"]
        for pattern in _NAMES:
            yield from (Path(folder, name) for name in fnmatch.filter(files, pattern))


def run_id_at(moment: datetime) -> str:
    """Return a text that sorts among run ids as this moment does among their times."""
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%S}"


def _expire(path: Path, cutoff: datetime, *, is_in_old_run: bool) -> None:
    result = read_any(path) if path.name in _VERDICTS else open_eval(path).result
    is_old = is_in_old_run or min(result.run_id, run_id_at(result.started_at)) < run_id_at(cutoff)
    if isinstance(result, Eval) and result.renewed_at:
        is_old = result.renewed_at < cutoff
    if not (is_old and holds_prompts(result)):
        return
    _log.debug("%s: removing users' prompts from %s", result.tier, path)
    if path.name == REFERENCE:
        reference = open_eval(path).whole()
        reference.drop_suites(private_suites(reference.suites))
        write(path, reference)
    elif isinstance(result, Eval):
        path.unlink()
    elif (cited := without_prompts(result)) != result:
        bodies = "*" if isinstance(result, Replay) else f"*-{CASES}[.@]*"
        for body in path.parent.glob(f"requests/{bodies}"):
            body.unlink()
        write(path, cited)
