"""The commands nightly, baseline and report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import preflight

from . import flags
from .evals import SHOW_PROMPTS
from .flags import with_variables
from .parsing import PATH, command

if TYPE_CHECKING:
    from .console import Console


@command(
    "run every tier, and say what changed since its baseline",
    flags.tiers("default: every tier"),
    flags.ALLOW_BUSY,
    *flags.REQUESTS,
    *flags.STORE,
    *flags.OUTPUT,
    SHOW_PROMPTS,
)
def nightly(console: Console, tier: tuple[str, ...] = (), **given: Any) -> int:
    return console.run(preflight.run_nightly, *tier, **given)


@command(
    "pin the run that nights are compared with",
    flags.tier(),
    click.Argument(["run"], required=False),
    flags.DRY_RUN,
    *flags.STORE,
    *flags.OUTPUT,
    epilog="With no RUN, it pins the newest that passed.",
)
def baseline(console: Console, **given: Any) -> int:
    preflight.run_baseline(observer=console, **with_variables(given, "tier"))
    return console.deliver()


@command(
    "render evidence as HTML, JUnit, Markdown or Prometheus text",
    click.Argument(["result"], required=False, type=PATH, metavar="[FILE]"),
    flags.tiers("the history of these tiers"),
    *flags.STORE,
    *flags.REPORTS,
    SHOW_PROMPTS,
    epilog="FILE is one result. With none, it renders the whole history.",
)
def report(console: Console, **given: Any) -> int:
    given |= console.files
    console.show_report(preflight.run_report(show_prompts=console.show_prompts, **given))
    return 0
