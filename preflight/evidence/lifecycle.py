"""The life of a result: begun on disk, finished, saved."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import UsageError, innermost
from .codes import finding
from .document import Document, Finding, Verdict, verdict_of, worst
from .store import Store


@contextmanager
def lifecycle(
    result: Document, store: Store | None, conclude: Callable[[], Verdict] | None = None
) -> Iterator[None]:
    """Finish and save `result` however the block ends. It can pass only if the block completed.

    The one exception is a UsageError, which leaves no folder. `conclude` completes the result and
    gives its verdict; without it the result's own findings decide. With no `store`, nothing is
    written. A result that has a folder already, as a night has its gate's, stays in it.
    """
    new_folder = None
    if store and not result.run_id:
        store.begin(result)
        new_folder = store.folder(result)
    ran_to_end = refused = False
    try:
        yield
        ran_to_end = True
    except Exception as error:
        if not isinstance(cause := innermost(error), UsageError):
            raise
        refused = True
        if new_folder:
            shutil.rmtree(new_folder)
        raise cause from None
    finally:
        if not refused:
            verdict = conclude() if conclude else _by_findings(result, ran_to_end)
            result.finish(verdict if ran_to_end else worst([verdict, "inconclusive"]))
            if store:
                store.save(result)


def _by_findings(result: Document, ran_to_end: bool) -> Verdict:
    findings: list[Finding] = getattr(result, "findings", [])
    if not ran_to_end:
        findings.append(finding("interrupted", "it was interrupted"))
    return verdict_of(findings)
