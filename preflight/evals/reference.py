"""The answers that a tier is held to, and what has been declared changed since."""

from collections.abc import Callable, Sequence
from pathlib import Path

import anyio

from ..config.tier import Tier
from ..errors import innermost
from ..evidence.codes import finding
from ..evidence.document import Finding, now
from ..evidence.evals import Eval
from ..evidence.history import read_history
from ..evidence.privacy import private_suites
from ..evidence.run import Run
from ..evidence.store import Store, write
from ..send.target import Target
from ..wire.unreachable import UnreachableError, out_of_time
from .drift_prompts import DRIFT
from .evaluation import Evaluation
from .stored import StoredEval
from .suites import choose_suites

FILE_NAME = "reference.json"


def reference_of(store: Store, tier: str) -> Path | None:
    """Return the chosen reference, or else the one that the first passing night recorded."""
    return chosen_reference(store, tier) or first_reference(store, tier)


def first_reference(store: Store, tier: str) -> Path | None:
    """Return the reference that lies beside a night's gate run."""
    paths = (folder / FILE_NAME for folder in store.run_folders(tier))
    return next((p for p in paths if p.exists() and p.with_name(Run.FILE_NAME).exists()), None)


def chosen_reference(store: Store, tier: str) -> Path | None:
    """Return that of the newest pin or promotion that has one, and was not rolled back."""
    decisions = reversed(read_history(store, tier).standing_decisions())
    return next(filter(Path.exists, (store.folder(made) / FILE_NAME for made in decisions)), None)


def suites_lacking(reference: Eval, tier: Tier) -> list[str]:
    """Return the tier's suites that were added since the reference, or have expired from it."""
    kept = {suite.name for suite in reference.suites}
    return [source for source in tier.suites if Path(source).name not in kept]


def graded_suites(reference: Eval, tier: Tier) -> list[str]:
    """Return the names of the reference's graded suites that the tier still lists."""
    listed = {Path(source).name for source in tier.suites}
    return [s.name for s in reference.suites if s.kind != "drift" and s.name in listed]


def ungraded(reference: Eval, tier: Tier) -> list[Finding]:
    """Report the suites that the reference lacks, so that a changed model can't be graded."""
    names = ", ".join(Path(source).name for source in suites_lacking(reference, tier))
    seen = f"the model changed, and the reference has no answers to {names}"
    return [finding("reference-missing", seen)] if names else []


class NewReference:
    """Files are read when it is made, so a bad one is refused before anything is changed."""

    def __init__(self, tier: Tier, suites: Sequence[str] | None = None) -> None:
        self._job = Evaluation(tier, tier.seed)
        chosen = choose_suites(suites or [DRIFT, *tier.suites], tier.api[0])
        self._job.plan(chosen, tier.samples)
        self.result = self._job.result
        self.describe = self._job.recording.describe

    async def record(
        self,
        tell: Callable[[str], None],
        serve: Tier | Target | None = None,
        known: Eval | None = None,
    ) -> str | None:
        """Ask the suites, and return why the answers are not whole, if they are not.

        `serve` is asked in place of the tier's `base_url`. `known` holds answers that it has just
        given, which are not asked for again.
        """
        recording, findings = self._job.recording, self.result.findings
        if isinstance(serve, Tier):
            recording.tier, self.result.base_url = serve, serve.base_url
        with anyio.move_on_after(recording.tier.deadline) as scope:
            try:
                await recording.connect(serve if isinstance(serve, Target) else None)
                await self._job.ask(self._job.levels_of(known), tell, known)
            except* UnreachableError as errors:
                findings.append(finding("interrupted", str(innermost(errors))))
        if scope.cancelled_caught:
            findings.append(finding(*out_of_time(recording.tier.deadline)))
        recording.finish()
        return next((found.message for found in findings if found.verdict != "pass"), None)

    def keep(self, folder: Path) -> None:
        write(folder / FILE_NAME, self.result)

    def add_to(self, stored: StoredEval) -> None:
        """Put these suites into an existing reference, whose other answers stay as they are."""
        reference, new = stored.whole(), self.result
        if private_suites(new.suites) and not private_suites(reference.suites):
            reference.renewed_at = now()
        reference.suites += new.suites
        reference.samples += new.samples
        reference.openings |= new.openings
        write(stored.path, reference)


def declared_changes(then: Eval, now: Eval) -> list[str]:
    """Return what the serve or its tier says is different. A token count is no declaration."""
    before, after = declared_facts(then), declared_facts(now)
    return [key for key, value in before.items() if value != after.get(key)]


def declared_facts(result: Eval) -> dict[str, object]:
    told = result.serve.model_dump(include={"engine", "version", "fingerprint"})
    return told | {"model": result.model, "settings": result.settings} | result.manner
