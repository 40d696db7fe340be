"""Try again the failures of a gate run or a soak, or a request of the user's own."""

from collections.abc import Mapping
from pathlib import Path

from ..config.file import Config
from ..config.tier import Tier
from ..errors import UsageError
from ..evals.expiry import expire_prompts
from ..evidence.files import require_writable, write_atomic
from ..evidence.kinds import KINDS
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import SILENT, Observer
from ..evidence.privacy import PRIVATE_MODE
from ..evidence.replay import Replay
from ..evidence.run import Run
from ..evidence.soak import Soak
from ..gate.plugins import load_plugins
from ..replay.credentials import tier_for
from ..replay.own import RequestReplayer
from ..replay.own_request import file_of, is_own_request, open_request
from ..replay.replayer import Replayer
from ..replay.source import open_source
from ..replay.trace import SoakSource, TraceReplayer, is_soak
from ..report.bug_report import render
from ..send.connect import require_known
from .settings import choose_tier, count, open_config


async def run_replay(
    run: Run | Soak | Path | str,
    *,
    tier: str | Tier | None = None,
    shrink: bool = False,
    repeats: int | str | None = None,
    bug_report: Path | str | None = None,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Replay:
    """Say whether each failure of a run is fixed, or repeat and grade a request of your own.

    `tier` and `settings` say how to reach the serve. What is asked of it is the run's.
    `run` is a result or its folder or file, a file with a request's body, or FILE:LINE for a row
    of a log. A request is sent `repeats` times, or by default until a fault's rate is known.
    """
    loaded, store = open_config(config, evidence_dir)
    load_plugins(loaded.sections.plugins)
    path = store.path(run) if isinstance(run, Run | Soak) else Path(run)
    report, is_own = Path(bug_report) if bug_report else None, is_own_request(path)
    if report:
        _require_free(report, file_of(path))
    replayer: Replayer | TraceReplayer | RequestReplayer
    own_fields: Mapping[str, object]
    if is_own:
        chosen = choose_tier(loaded, tier, settings)
        require_known(chosen)
        if (request := open_request(path, chosen.api)).left_out:
            observer.warn(f"these fields are not sent: {', '.join(request.left_out)}")
        tries = None if repeats is None else count("repeats", repeats)
        replayer = RequestReplayer(
            request,
            loaded,
            chosen,
            tries,
            observer.tell,
            asks_replicas=not settings.get("base_url"),
        )
        headers, own_fields = [*chosen.headers.items()], chosen.extra_body
    elif repeats is not None or settings.get("api"):
        if not is_soak(path):
            open_source(path, store)  # This refuses a missing file, or a body that is not JSON.
        raise UsageError("`repeats` and `api` are for a request of your own, and not for a run")
    elif is_soak(path):
        soak = SoakSource(path, store)
        chosen = tier_for(soak.as_run, loaded, tier, settings, observer.warn)
        require_known(chosen)
        keeps_model = bool(settings.get("model"))
        replayer = TraceReplayer(soak, chosen, observer.tell, keeps_model=keeps_model)
        headers, own_fields = _headers(soak.as_run, loaded, chosen), chosen.extra_body
    else:
        source = open_source(path, store)
        if not evidence_dir and not loaded.path.exists():
            store = source.store or store
        chosen = tier_for(source.run, loaded, tier, settings, observer.warn)
        require_known(chosen)
        replayer = Replayer(source, loaded, chosen, settings, observer.tell, observer.warn)
        headers = _headers(source.run, loaded, chosen)
        own_fields = source.own_fields | chosen.extra_body

    result, shrink = replayer.result, shrink or report is not None
    if dry_run:
        observer.planned(replayer.plan(shrink=shrink))
        return result
    observer.began(result, store.root)
    with lifecycle(result, store, replayer.conclude), observer.progress(replayer.describe):
        await replayer.run(store.folder(result), shrink=shrink)
    if report:
        text = chosen.redactor()(render(result, headers, own_fields))
        write_atomic(report, text.encode(), mode=PRIVATE_MODE if is_own else None)
        caution = (
            "; it may quote your prompt, so read it before you share it"
            if is_own and result.failures
            else ""
        )
        observer.tell(f"wrote {report}{caution}")
    if is_own:
        expire_prompts(loaded)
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
