"""Detect the format of a file that is one side of a comparison."""

from pathlib import Path

from ..config.text import decoded
from ..errors import UsageError
from .harnesses import read_inspect, read_lm_eval
from .scores import Scores
from .stored import open_eval

_PEEK_BYTES = 2**16


def scores_in(path: Path) -> Scores:
    match kind_of(path):
        case "lm-eval":
            return read_lm_eval(path)
        case "inspect":
            return read_inspect(path)
    return Scores.of_file(open_eval(path))


def kind_of(path: Path) -> str:
    """Look only at the file's start and end, since it may be large or truncated."""
    try:
        with path.open("rb") as file:
            start = file.read(_PEEK_BYTES)
            file.seek(max(path.stat().st_size - _PEEK_BYTES, 0))
            end = file.read()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    text = decoded(start)
    if start.startswith(b"PK"):
        return "inspect"
    # With sorted keys, the version comes after the samples.
    if '"serve-preflight/' in text or b'"serve-preflight/' in end:
        return "eval"
    if '"doc_id"' in text or path.name.endswith(".jsonl.gz"):
        return "lm-eval"
    if '"eval"' in text and '"task"' in text:
        return "inspect"
    hint = "; give requests with `suites`" if '"messages"' in text else ""
    raise UsageError(
        f"{path}: it is not a file of `preflight eval`, a samples file of lm-evaluation-harness, "
        f"or a log of Inspect{hint}"
    )
