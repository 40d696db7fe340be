"""The answers that a tier's baseline gave, and what has been declared changed since."""

from collections.abc import Callable
from pathlib import Path

import anyio

from ..config.tier import Tier
from ..errors import innermost
from ..evidence.codes import finding
from ..evidence.evals import Eval
from ..evidence.files import write_atomic
from ..evidence.history import read_history
from ..evidence.store import Store, encode
from ..wire.target import UnreachableError, out_of_time
from .drift_prompts import DRIFT
from .evaluation import Evaluation
from .suites import choose_suites

_FILE_NAME = "reference.json"


def reference_of(store: Store, tier: str) -> Path | None:
    """That of the newest pin or promotion that has one, and was not rolled back."""
    decisions = reversed(read_history(store, tier).standing_decisions())
    return next(filter(Path.exists, (store.folder(each) / _FILE_NAME for each in decisions)), None)


class NewReference:
    """Files are read when it is made, so a bad one is refused before anything is changed."""

    def __init__(self, tier: Tier) -> None:
        self._job = Evaluation(tier, tier.seed)
        self._job.plan(choose_suites([DRIFT, *tier.suites], tier.api[0]), tier.samples)
        self.result = self._job.result
        self.describe = self._job.recording.describe

    async def record(self, tell: Callable[[str], None]) -> str | None:
        """Returns why it is not whole, if so."""
        recording, findings = self._job.recording, self.result.findings
        with anyio.move_on_after(recording.tier.deadline) as scope:
            try:
                await recording.connect()
                await self._job.ask({}, tell)
            except* UnreachableError as errors:
                findings.append(finding("interrupted", str(innermost(errors))))
        if scope.cancelled_caught:
            findings.append(finding(*out_of_time(recording.tier.deadline)))
        recording.finish()
        return next((each.message for each in findings if each.verdict != "pass"), None)

    def keep(self, folder: Path) -> None:
        write_atomic(folder / _FILE_NAME, encode(self.result))


def declared_changes(then: Eval, now: Eval) -> list[str]:
    """What the serve or its tier says is different. A template's token count is no such word."""

    def facts(result: Eval) -> dict[str, object]:
        told = result.serve.model_dump(include={"engine", "version", "fingerprint"})
        return told | {"model": result.model, "settings": result.settings} | result.manner

    before, after = facts(then), facts(now)
    return [key for key, value in before.items() if value != after.get(key)]
