"""How a caller follows a command while it runs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ..evidence.document import Document
from ..evidence.promotion import Step
from ..evidence.run import Run


class Observer:
    """Does nothing. A subclass overrides what it wants to hear of."""

    def began(self, result: Document, evidence_dir: Path) -> None:
        """The work starts. `result` is filled in as it goes, and is whole even if cancelled."""

    def planned(self, lines: Sequence[str]) -> None:
        """What a dry run would have done."""

    def warn(self, message: str) -> None:
        """A setting has no effect."""

    def tell(self, message: str) -> None:
        """One line of progress, such as a check that has ended."""

    def progress(self, describe: Callable[[], str]) -> AbstractContextManager[object]:
        """Held open during long work. `describe` says what is going on whenever it is called."""
        return nullcontext()

    def gate_ended(self, run: Run) -> None:
        """A gate that is part of a promotion or of the demo has ended."""

    def step_ended(self, step: Step) -> None:
        """A step of a promotion or a rollback has ended."""

    def proposed(self, diff: str) -> None:
        """The change to the router's config, with secrets masked."""

    async def confirm(self, question: str) -> bool | None:
        """Whether to change the router. None means that there is nobody to ask, and refuses."""
        return None


SILENT: Observer = Observer()
