"""Every kind of result file."""

from pathlib import Path

from .capacity import Capacity, Pool
from .document import Document
from .evals import Comparison, Eval
from .latency import Bench, Canary
from .nightly import Baseline, Night, Nightly
from .promotion import Ledger, Receipt, RollbackReceipt, Verification
from .replay import Replay
from .run import Run, Runs
from .store import UnreadableError, read, read_table

KINDS: dict[str, type[Document]] = {
    Path(kind.FILE_NAME).stem: kind
    for kind in (
        *(Run, Runs, Replay, Verification, Receipt, RollbackReceipt, Ledger),
        *(Bench, Canary, Pool, Capacity, Night, Nightly, Baseline, Eval, Comparison),
    )
}


def parts_of(document: Document) -> list[Document]:
    """A summary as its tiers' results, the worst first; any other result as itself."""
    if not isinstance(document, Nightly | Runs):
        return [document]
    order = ["fail", "inconclusive", "pass"]
    return sorted(document.tiers, key=lambda part: order.index(part.verdict))


def read_any(path: Path) -> Document:
    kind = str(read_table(path).get("kind"))
    if kind not in KINDS:
        raise UnreadableError(f"{path}: this release knows no result of the kind {kind!r}")
    return read(KINDS[kind], path)
