"""How a caller follows a command while it runs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from .document import Document
from .promotion import Step
from .run import Run


class Observer:
    """The base class ignores every event. A subclass overrides those that it wants."""

    def began(self, result: Document, evidence_dir: Path) -> None:
        """The work starts. `result` is filled in as it goes, and is whole even if cancelled."""

    def planned(self, lines: Sequence[str]) -> None:
        """A dry run reports what it would have done."""

    def warn(self, message: str) -> None:
        """A setting has no effect."""

    def tell(self, message: str) -> None:
        """There is a line of progress to show, such as a check that has ended."""

    def progress(self, describe: Callable[[], str]) -> AbstractContextManager[object]:
        """Return a context that stays open during long work. `describe` gives the current state."""
        return nullcontext()

    def gate_ended(self, run: Run) -> None:
        """A gate that is part of a promotion or of the demo has ended."""

    def step_ended(self, step: Step) -> None:
        """A step of a promotion or a rollback has ended."""

    def proposed(self, diff: str) -> None:
        """A change to the router's config is proposed. Secrets in `diff` are masked."""

    async def confirm(self, question: str) -> bool | None:
        """Return whether to change the router. None means that nobody can be asked, and refuses."""
        return None


SILENT: Observer = Observer()
