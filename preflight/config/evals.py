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
    samples: Annotated[Size, Field(le=MOST_SAMPLES)] | None = None
    max_drop: float = Field(0.05, gt=0, lt=1)
    require_eval: bool = False
    eval_max_age: Seconds = 86400
