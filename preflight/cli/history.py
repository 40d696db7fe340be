"""The commands that work with stored runs: nightly, baseline, report and replay."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import click

import preflight

from . import flags
from .flags import with_variables
from .parsing import PATH, command, flag, switch

if TYPE_CHECKING:
    from .console import Console


@command(
    "run every tier, and say what changed since its baseline",
    flags.tiers("default: every tier"),
    flags.NOTIFY,
    flags.ALLOW_BUSY,
    *flags.JOB,
    flags.SHOW_PROMPTS,
    example="nightly --html report.html",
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
    example="baseline --tier fast",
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
    flags.SHOW_PROMPTS,
    example="report --html report.html",
    epilog="FILE is one result. With none, it renders the whole history.",
)
def report(console: Console, **given: Any) -> int:
    given |= console.files
    console.show_report(preflight.run_report(show_prompts=console.show_prompts, **given))
    return 0


@command(
    "try a run's failures or your own request again, and shrink what fails",
    click.Argument(["run"], type=PATH),
    flag("--base-url", "URL", "another serve; default: the run's"),
    flags.tier("reach the serve as this tier of the config does"),
    flag("--model", "NAME", "default: the run's, or another serve's only one"),
    switch("--shrink", "cut what still fails down to the smallest request"),
    flag("--repeats", "N", "of your own request; default: up to 60"),
    flag("--api", "NAME", "of your own request, if its body fits several APIs"),
    flag("--bug-report", "FILE", "shrink, and write Markdown for the engine's makers"),
    flags.ALLOW_BUSY,
    *(option for option in flags.JOB if option.name != "seed"),
    example="replay evidence/fast/preflight.json --bug-report bug.md",
    epilog="RUN is the folder or result file of a gate or a soak, a JSON file with a request's "
    "body, or FILE:LINE for a row of a log, as `audit` names it.",
)
def replay(console: Console, **given: Any) -> int:
    console.keep_inputs(given["run"], re.sub(r"(:\d+)+$", "", str(given["run"])))
    return console.run(preflight.run_replay, **given)
