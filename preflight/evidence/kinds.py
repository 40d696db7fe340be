"""Every kind of result file."""

from pathlib import Path

from .document import Document
from .promotion import Ledger, Receipt, RollbackReceipt, Verification
from .run import Run

KINDS: dict[str, type[Document]] = {
    Path(kind.FILE_NAME).stem: kind
    for kind in (Run, Verification, Receipt, RollbackReceipt, Ledger)
}
