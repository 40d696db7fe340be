"""Try again the failures of a gate run, or a request of the user's own."""

from dataclasses import dataclass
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
from ..evidence.store import Store
from ..gate.plugins import load_plugins
from ..replay.credentials import tier_for
from ..replay.own import RequestReplayer
from ..replay.own_request import file_of, is_own_request, open_request
from ..replay.replayer import Replayer
from ..replay.shrink import MOST_REQUESTS
from ..replay.source import open_source
from ..report.bug_report import render
from ..send.connect import require_known
from .settings import choose_tier, count, open_config


async def run_replay(
    run: Run | Path | str,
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
    path = store.path(run) if isinstance(run, Run) else Path(run)
    if is_own_request(path):
        job = _RequestJob(loaded, store, choose_tier(loaded, tier, settings), observer)
        tries = None if repeats is None else count("repeats", repeats)
        return await job.run(path, tries, bug_report, shrink=shrink, dry_run=dry_run)
    if repeats is not None or settings.get("api"):
        raise UsageError("`repeats` and `api` are for a request of your own, and not for a run")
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


@dataclass(frozen=True)
class _RequestJob:
    config: Config
    store: Store
    tier: Tier
    observer: Observer

    async def run(
        self,
        name: Path,
        repeats: int | None,
        report: Path | str | None,
        *,
        shrink: bool,
        dry_run: bool,
    ) -> Replay:
        tier, store, observer = self.tier, self.store, self.observer
        require_known(tier)
        if report:
            _require_free(Path(report), file_of(name))
        if (request := open_request(name, tier.api)).left_out:
            observer.warn(f"these fields are not sent: {', '.join(request.left_out)}")
        replayer = RequestReplayer(request, self.config, tier, repeats, observer.tell)
        result = replayer.result
        if dry_run:
            observer.planned(
                [f"would send {tier.base_url} {name}, up to {replayer.most_tries} times."]
            )
            return result
        observer.began(result, store.root)
        with lifecycle(result, store, replayer.conclude), observer.progress(replayer.describe):
            await replayer.run(store.folder(result), shrink=shrink or bool(report))
        if report:
            text = tier.redactor()(render(result, tier.headers.items(), tier.extra_body))
            write_atomic(Path(report), text.encode(), mode=PRIVATE_MODE)
            observer.tell(
                f"wrote {report}; it may quote your prompt, so read it before you share it"
            )
        expire_prompts(self.config)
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
