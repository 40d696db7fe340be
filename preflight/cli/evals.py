"""The commands eval, compare and audit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import preflight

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
    console.keep_inputs(given.get("like"), *given.get("suites", "").split(","))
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
    console.keep_inputs(given["control"], given["candidate"], *given.get("suites", "").split(","))
    return console.run(preflight.run_compare, **given)


@command(
    "grade the replies in a router's log, and send nothing",
    click.Argument(["logs"], nargs=-1, required=True, metavar="LOG..."),
    _ROUTE,
    flag("--max-fault-rate", "SHARE", "of the log, or of any part of it; default: 0.01"),
    flags.tier("keep the result under this tier, and apply its waivers"),
    flags.SHOW_PROMPTS,
    flags.DRY_RUN,
    *flags.STORE,
    *flags.OUTPUT,
    example="audit litellm.jsonl --route fast",
    epilog="A LOG is JSON Lines or a JSON array, and may be gzipped. It holds LiteLLM's logging "
    "payloads or spend logs, a batch's input or output, or rows of `request` and `response`.",
)
def audit(console: Console, logs: tuple[str, ...], **given: Any) -> int:
    console.keep_inputs(*logs)
    return console.run(preflight.run_audit, *logs, show_prompts=console.show_prompts, **given)
