"""The keys of a tier that say how its answers are compared with another serve's."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo

from .fields import Names, Seconds, Settings, Size, beside_config

MOST_SAMPLES = 1_000_000


def _files_beside_config(names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    """Resolve the suites that are files. A built-in suite's name has no dot and no slash."""
    return tuple(
        str(beside_config(Path(name), info)) if {".", "/"} & set(name) else name for name in names
    )


class EvalTerms(Settings):
    suites: Annotated[Names, AfterValidator(_files_beside_config)] = ()
    """Built-in suites, and files of cases or logged requests. By default, all built-in ones."""
    samples: Annotated[Size, Field(le=MOST_SAMPLES)] | None = None
    """The number of samples of each suite."""
    max_drop: float = Field(0.05, gt=0, lt=1)
    """The drop in accuracy to allow."""
    require_eval: bool = False
    """Make `promote` require a passing comparison."""
    eval_max_age: Seconds = 86400
    """How old the candidate's answers in that comparison may be."""
