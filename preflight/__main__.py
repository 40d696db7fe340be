"""The `preflight` process. Most of a gate's own time is Python starting and ending."""

import gc
import sys
from typing import NoReturn

from .cli import main


def launch() -> NoReturn:
    # Imports make many objects and no garbage.
    gc.set_threshold(20_000)
    # httpx would load its own command line, with click and pygments. It does without when told.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    code = main()
    gc.freeze()  # Spares the interpreter a last walk over every module.
    raise SystemExit(code)


if __name__ == "__main__":
    launch()
