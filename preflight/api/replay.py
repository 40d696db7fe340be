"""Try the failures of a gate run again."""

from pathlib import Path

from ..config.file import Config
from ..config.tier import Tier
from ..errors import UsageError
from ..evidence.files import require_writable, write_atomic
from ..evidence.kinds import KINDS
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import SILENT, Observer
from ..evidence.replay import Replay
from ..evidence.run import Run
from ..evidence.soak import Soak
from ..gate.plugins import load_plugins
from ..replay.credentials import tier_for
from ..replay.replayer import Replayer
from ..replay.shrink import MOST_REQUESTS
from ..replay.source import open_source
from ..replay.trace import SoakSource, TraceReplayer, is_soak
from ..report.bug_report import render
from ..send.connect import require_known
from .settings import open_config


async def run_replay(
    run: Run | Soak | Path | str,
    *,
    tier: str | Tier | None = None,
    shrink: bool = False,
    bug_report: Path | str | None = None,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Replay:
    """Say of each failure of `run`, a result or its folder or file, whether it is fixed.

    `tier` and `settings` say how to reach the serve. What is asked of it is the run's.
    """
    loaded, store = open_config(config, evidence_dir)
    load_plugins(loaded.sections.plugins)
    path = store.path(run) if isinstance(run, Run | Soak) else Path(run)
    if is_soak(path):
        soak = SoakSource(path, store)
        chosen = tier_for(soak.as_run, loaded, tier, settings, observer.warn)
        require_known(chosen)
        if bug_report:
            _require_free(Path(bug_report), path)
        tracer, shrink = TraceReplayer(soak, chosen, observer.tell), shrink or bool(bug_report)
        if dry_run:
            observer.planned(tracer.plan(shrink=shrink))
            return tracer.result
        observer.began(tracer.result, store.root)
        with lifecycle(tracer.result, store, tracer.conclude), observer.progress(tracer.describe):
            folder = store.folder(tracer.result)
            await tracer.run(folder, shrink=shrink, keeps_model=bool(settings.get("model")))
        if bug_report:
            text = render(tracer.result, _headers(soak.as_run, loaded, chosen), chosen.extra_body)
            write_atomic(Path(bug_report), chosen.redactor()(text).encode())
            observer.tell(f"wrote {bug_report}")
        return tracer.result
    source = open_source(path, store)
    if not evidence_dir and not loaded.path.exists():
        store = source.store or store
    chosen = tier_for(source.run, loaded, tier, settings, observer.warn)
    require_known(chosen)
    report = Path(bug_report) if bug_report else None
    if report:
        _require_free(report, path)
    replayer = Replayer(source, loaded, chosen, settings, observer.tell, observer.warn)
    result, shrink = replayer.result, shrink or report is not None
    if dry_run:
        observer.planned(_describe(result, shrink))
        return result
    observer.began(result, store.root)
    with lifecycle(result, store, replayer.conclude), observer.progress(replayer.describe):
        await replayer.run(store.folder(result), shrink=shrink)
    if report:
        own_fields = source.own_fields | chosen.extra_body
        text = render(result, _headers(source.run, loaded, chosen), own_fields)
        write_atomic(report, chosen.redactor()(text).encode())
        observer.tell(f"wrote {report}")
    return result


def _headers(run: Run, config: Config, chosen: Tier) -> list[tuple[str, str]]:
    """Return the replay's headers and those of the run's tier, which its replies may echo."""
    own = config.tier(run.tier).headers if run.tier in config.sections.tiers else {}
    return [*own.items(), *chosen.headers.items()]


def _require_free(report: Path, run: Path) -> None:
    results = {kind.FILE_NAME for kind in KINDS.values()}
    if report.resolve() == run.resolve() or (report.exists() and report.name in results):
        raise UsageError(f"`bug_report` would overwrite {report}")
    require_writable(report)


def _describe(result: Replay, shrink: bool) -> list[str]:
    lines = [
        f"{failure.check}: would try {failure.finding.code} again "
        f"on {failure.replica or result.base_url}."
        for failure in result.failures
    ]
    if lines and shrink:
        lines.append(f"Each cause that is left would be shrunk, in up to {MOST_REQUESTS} requests.")
    return lines or ["The run has no failure to replay."]
