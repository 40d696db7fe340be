"""A watched tier's folder: its state, and a bounded number of gate runs and failed probes."""

import fcntl
import shlex
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import anyio
from pydantic import ValidationError

from ..config.tier import Tier
from ..errors import UsageError
from ..evals.identity import REFERENCE_FILE, Reference
from ..evidence.codes import advise
from ..evidence.files import require_writable, write_atomic
from ..evidence.lifecycle import lifecycle
from ..evidence.privacy import without_prompts
from ..evidence.run import Result, Run, Sample
from ..evidence.store import Store
from ..evidence.watch import WatchCause
from ..gate.diagnosis import diagnose
from ..gate.parsers import name_parsers
from ..gate.plan import Plan
from ..gate.runner import new_run
from ..gate.session import Session
from .state import TierState

# No tier can have this name. Runs in here never count as a tier's evidence for a promotion.
FOLDER = "_watch"
KEPT_RUNS = 50


class Archive:
    def __init__(
        self, evidence: Store, tier: str, replay_flags: Sequence[str], warn: Callable[[str], None]
    ) -> None:
        """Take the tier's folder, which only one watcher may use."""
        self.store = Store(evidence.root / FOLDER)
        self._tier, self._replay_flags, self._warn = tier, replay_flags, warn
        self._path = self.store.root / tier / "state.json"
        self._saved = b""
        self._saving = anyio.Lock()
        require_writable(self._path)
        self._lock = self._path.with_name("lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise UsageError(
                f"another watcher is using {self._path.parent}; choose another `evidence_dir`"
            ) from None

    def close(self) -> None:
        self._lock.close()

    def load(self) -> TierState:
        try:
            return TierState.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            aside = self._path.replace(self._path.with_suffix(".damaged"))
            self._warn(f"{self._path} can't be read, and is now {aside.name}; its history is lost")
        return TierState()

    async def save(self, state: TierState) -> None:
        """Write the state if it has changed. A full disk does not stop the watching."""
        async with self._saving:
            if (data := state.model_dump_json().encode()) != self._saved:
                self._saved = data
                try:
                    await anyio.to_thread.run_sync(write_atomic, self._path, data)
                except OSError as error:
                    self._warn(f"can't write {self._path}: {error.strerror}")

    def keep_probe(
        self, plan: Plan, result: Result, session: Session | None, samples: list[Sample]
    ) -> Run:
        """Store a failed probe as a gate run of one check."""
        run = new_run(replace(plan, steps=[]))
        run.checks, run.results, run.samples = [result.name], [result], samples
        advise(result.findings, {*plan.tier.given, "watch"})
        if session:
            target, replies = session.target, session.recorder.replies
            run.model, run.serve, run.simulated = target.model, target.identity, target.simulated
            name_parsers(result.findings, replies, None, engine=run.serve.engine, model=run.model)
        run.causes = diagnose(run.results)
        try:
            with lifecycle(run, self.store, run.verdict_from_results):
                if session:
                    session.recorder.keep_in(self.store.folder(run))
                    cited = {request for found in result.findings for request in found.requests}
                    run.observations = session.recorder.observations(cited)
        except (OSError, UsageError) as error:
            run.run_id = ""
            self._warn(f"the evidence of a failed probe was not kept: {error}")
        return run

    def keep_reference(self, run: Run, reference: Reference | None) -> None:
        """Store what the model should have answered, which `replay` compares with."""
        if run.run_id and reference:
            path = self.store.folder(run) / REFERENCE_FILE
            write_atomic(path, reference.model_dump_json().encode())

    def causes_of(self, run: Run, replica: Tier) -> list[WatchCause]:
        # A replay sends the tier's key only to a URL that the command line names.
        words = [str(self.store.folder(run).absolute()), "--base-url", replica.base_url]
        replay = shlex.join(["preflight", "replay", *words, *self._replay_flags])
        return [
            WatchCause(**dict(cause), replay=replay if run.run_id else None)
            for cause in without_prompts(run).causes
        ]

    def prune(self, needed: Collection[str | None]) -> None:
        for folder in self.store.run_folders(self._tier)[:-KEPT_RUNS]:
            if folder.name not in needed:
                shutil.rmtree(folder, ignore_errors=True)
