"""The commands verify, promote, rollback and ledger."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, Any

import preflight

from . import flags
from .flags import with_variables
from .parsing import command, flag, repeatable, switch

if TYPE_CHECKING:
    from .console import Console


@command(
    "say whether stored evidence still holds for the running serve",
    flags.tier(),
    *flags.SERVE,
    flags.REPLICA,
    flag("--api", "A,B", "default: the tier's, or chat"),
    flag("--evidence", "FILE", "default: the tier's newest"),
    *flags.EVIDENCE_TERMS,
    example="verify --tier fast --max-age 20m",
)
def verify(console: Console, **given: Any) -> int:
    return console.run(preflight.run_verify, **with_variables(given))


@command(
    "gate a tier, then install a router config, and undo it if it fails",
    flags.tier(),
    *flags.SERVE,
    flags.REPLICA,
    flag("--candidate", "FILE", "the router's new config", required=True),
    repeatable("--remove-route", "NAME", "a route that the candidate is meant to drop"),
    flags.YES,
    flags.ALLOW_BUSY,
    *flags.EVIDENCE_TERMS,
    flags.USED_MIB,
    example="promote --tier fast --candidate router.new.yaml --dry-run",
)
def promote(console: Console, **given: Any) -> int:
    # A dropped ssh session must not leave a promotion half done.
    console.signals.numbers.append(signal.SIGHUP)
    return console.run(preflight.run_promote, **with_variables(given))


@command(
    "return to the router config before the last promotion",
    flags.tier("the tier that was promoted last"),
    flags.YES,
    switch("--force", "even if the config was edited since, or its old serves are down"),
    *flags.JOB,
    example="rollback --tier fast",
)
def rollback(console: Console, **given: Any) -> int:
    console.signals.numbers.append(signal.SIGHUP)
    return console.run(preflight.run_rollback, **with_variables(given, "tier"))


@command(
    "compare declared GPU memory with real use",
    flags.tier("ask whether it fits, even while it is down"),
    flags.USED_MIB,
    flags.VERBOSE,
    *flags.STORE,
    *flags.OUTPUT,
    example="ledger --tier fast",
)
def ledger(console: Console, **given: Any) -> int:
    return console.run(preflight.run_ledger, **given)
