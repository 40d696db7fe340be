"""Every kind of result file."""

from collections.abc import Iterable
from pathlib import Path

from .audit import Audit
from .capacity import Capacity, Pool
from .document import WORST_FIRST, Document
from .evals import Comparison, Eval
from .latency import Bench, Canary
from .nightly import Baseline, Night, Nightly
from .promotion import Ledger, Receipt, RollbackReceipt, Verification
from .replay import Replay
from .run import Run, Runs
from .soak import Soak
from .store import UnreadableError, read, read_table
from .watch import Watch, Watches

_GATE_KINDS = (Run, Runs, Replay, Audit, Verification, Receipt, RollbackReceipt, Ledger)
_MEASURED_KINDS = (Bench, Canary, Pool, Capacity, Night, Nightly, Baseline, Eval, Comparison)
KINDS: dict[str, type[Document]] = {
    Path(kind.FILE_NAME).stem: kind
    for kind in (*_GATE_KINDS, *_MEASURED_KINDS, Soak, Watch, Watches)
}


def parts_of(document: Document) -> list[Document]:
    """Return a summary's results, the worst first. Any other result is its own only part."""
    if isinstance(document, Nightly | Runs | Watches):
        return worst_first(document.tiers)
    return [document]


def worst_first(documents: Iterable[Document]) -> list[Document]:
    return sorted(documents, key=lambda document: WORST_FIRST.index(document.verdict))


def read_any(path: Path) -> Document:
    kind = str(read_table(path).get("kind"))
    if kind not in KINDS:
        raise UnreadableError(f"{path}: this release knows no result of the kind {kind!r}")
    return read(KINDS[kind], path)
