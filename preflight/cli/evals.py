"""The commands eval and compare."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import preflight

from ..errors import UsageError
from . import flags
from .flags import with_variables
from .parsing import command, flag, switch

if TYPE_CHECKING:
    from .console import Console

_SUITES = flag(
    "--suites",
    "A,B,PATH",
    "drift, recall, tools, language, chains, or a file of cases or logged requests",
)
_ROUTE = flag("--route", "NAME", "use only the rows of a request log that name this model")
_API = flag("--api", "NAME", "the API to use; default: the tier's first, or chat")
_PRIVATE = "Evidence that holds your own prompts is readable only by you."


@command(
    "record a serve's answers, to compare with them later",
    flags.tier(),
    _SUITES,
    _ROUTE,
    flag("--samples", "N", "of each suite; default: 64 for drift, 300 for the others"),
    flag("--like", "FILE", "ask the samples of this eval"),
    switch("--resume", "continue the newest eval"),
    _API,
    flags.ALLOW_BUSY,
    flags.SHOW_PROMPTS,
    *flags.SERVE,
    example="eval --tier fast --output before.json",
    epilog=_PRIVATE,
)
def eval(console: Console, **given: Any) -> int:
    _keep_inputs(console, given.get("like"), *given.get("suites", "").split(","))
    return console.run(preflight.run_eval, **with_variables(given))


@command(
    "say whether a model changed, and whether it is worse",
    click.Argument(["control"]),
    click.Argument(["candidate"]),
    _SUITES,
    _ROUTE,
    flag("--samples", "N", "of each suite; default: all of a file's, or until it is settled"),
    flag("--max-drop", "SHARE", "the drop in accuracy to allow; default: 0.05"),
    flag("--expect", "same", "fail on any change"),
    _API,
    flags.ALLOW_BUSY,
    flags.MODEL,
    *flags.JOB,
    flags.SHOW_PROMPTS,
    example="compare before.json fast",
    epilog="Each side is a tier, a URL, a file that `eval --output` wrote, a samples file of "
    f"lm-evaluation-harness, or a log of Inspect. {_PRIVATE}",
)
def compare(console: Console, **given: Any) -> int:
    _keep_inputs(console, given["control"], given["candidate"], *given.get("suites", "").split(","))
    return console.run(preflight.run_compare, **given)


def _keep_inputs(console: Console, *inputs: str | Path | None) -> None:
    """Refuse to overwrite an input, since the serve that it was recorded from may be gone."""
    read = {Path(path).resolve() for path in inputs if path}
    for name, path in console.files.items():
        if path.is_file() and path.resolve() in read:
            raise UsageError(f"`{name}` would overwrite {path}, which this command reads")
