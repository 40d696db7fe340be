"""The command replay."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import preflight

from . import flags
from .parsing import PATH, command, flag, switch

if TYPE_CHECKING:
    from .console import Console


@command(
    "try a run's failures again: fixed, still failing, or can't tell",
    click.Argument(["run"], type=PATH),
    flag("--base-url", "URL", "another serve; default: the run's"),
    flags.tier("reach the serve as this tier of the config does"),
    flag("--model", "NAME", "default: the run's, or another serve's only one"),
    switch("--shrink", "cut what still fails down to the smallest request"),
    flag("--bug-report", "FILE", "shrink, and write Markdown for the engine's makers"),
    flags.ALLOW_BUSY,
    *(each for each in flags.REQUESTS if each.name != "seed"),
    *flags.STORE,
    *flags.OUTPUT,
    epilog="RUN is a gate run's folder, or its result file.",
)
def replay(console: Console, **given: Any) -> int:
    return console.run(preflight.run_replay, **given)
