"""Compare a tier's replicas with a stored eval, for nightly runs and promotions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from ..config.tier import Tier
from ..errors import UsageError
from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.evals import Comparison, Eval, Side
from ..latency.job import measuring, time_limit
from ..send.tasks import gather
from .live import OneServe
from .stored import StoredEval

_AT_ONCE = 8


@dataclass
class Regrading:
    """After `run`, however it ended, `comparisons` has an entry for each replica's URL."""

    stored: StoredEval
    names: list[str]
    replicas: Sequence[Tier]
    # It is called with each replica that was asked to the end, and with what that answered.
    answered: Callable[[Tier, Eval], None] = lambda *_: None
    comparisons: dict[str, Comparison] = field(default_factory=dict)

    async def run(self, folder: Path | None, tell: Callable[[str], None]) -> None:
        """Ask each replica, and keep its answers in `folder` if there is one."""
        may_share_a_gpu = any(replica.gpu or replica.replica_gpus for replica in self.replicas)
        slots = anyio.Semaphore(1 if may_share_a_gpu else _AT_ONCE)

        for replica in self.replicas:
            self.comparisons[replica.base_url] = Comparison(
                tier=replica.name,
                control=Side(source=str(self.stored.path)),
                candidate=Side(source=replica.base_url),
                max_drop=replica.max_drop,
            )

        async def grade(number: int, replica: Tier) -> None:
            result = self.comparisons[replica.base_url]
            try:
                with measuring(result, None, float("inf"), replica.given):
                    async with slots:
                        tell(f"{replica.base_url}: {', '.join(self.names)}")
                        job = OneServe(result, replica, self.stored, self.names, None)
                        with time_limit(replica.deadline, result.findings):
                            await job.ask(folder / answers_file(number) if folder else None)
                            self.answered(replica, job.recording.result)
            except UsageError as error:
                result.findings.append(finding("samples-missing", str(error)))

        await gather(grade(number, replica) for number, replica in enumerate(self.replicas, 1))


def answers_file(number: int) -> str:
    """Return the name of the file with one replica's answers. Replicas are counted from 1."""
    return "candidate.json" if number == 1 else f"candidate-{number}.json"


def on_replica(replica: Tier, findings: list[Finding]) -> list[Finding]:
    """Name the replica in each message, if its tier has several."""
    if not replica.has_replicas:
        return findings
    return [f.model_copy(update={"message": f"{replica.base_url}: {f.message}"}) for f in findings]
