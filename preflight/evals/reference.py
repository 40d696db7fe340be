"""A tier's reference answers, and the changes that were declared since they were given."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..config.tier import Tier
from ..errors import innermost
from ..evidence.codes import finding
from ..evidence.document import Finding, now
from ..evidence.evals import Eval
from ..evidence.history import read_history
from ..evidence.privacy import private_suites
from ..evidence.run import Run
from ..evidence.store import Store, write
from ..latency.job import time_limit
from ..send.target import Target
from ..wire.unreachable import UnreachableError
from .drift_prompts import DRIFT
from .evaluation import Evaluation, changes_between, setup_of
from .stored import StoredEval
from .suites import choose_suites

FILE_NAME = "reference.json"
_DECLARED_IDENTITY = {"engine", "version", "fingerprint"}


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


class NewReference(Evaluation):
    """An eval that will become a reference. A bad suite file is refused when it is created."""

    def __init__(self, tier: Tier, suites: Sequence[str] | None = None) -> None:
        super().__init__(tier, tier.seed)
        self.plan(choose_suites(suites or [DRIFT, *tier.suites], tier.api[0]), tier.samples)
        self.describe = self.recording.describe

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
        recording, findings = self.recording, self.result.findings
        if isinstance(serve, Tier):
            recording.tier, self.result.base_url = serve, serve.base_url
        with time_limit(recording.tier.deadline, findings):
            try:
                await recording.connect(serve if isinstance(serve, Target) else None)
                await self.ask(self.levels_of(known), tell, known)
            except* UnreachableError as errors:
                findings.append(finding("interrupted", str(innermost(errors))))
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
    return [key for key in changes_between(then, now) if key in declared_facts(then)]


def declared_facts(result: Eval) -> dict[str, object]:
    return result.serve.model_dump(include=_DECLARED_IDENTITY) | setup_of(result)
