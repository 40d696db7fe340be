"""The command watch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import preflight

from . import flags
from .parsing import command, flag

if TYPE_CHECKING:
    from .console import Console


@command(
    "probe replicas in production, and serve their verdicts",
    flags.tiers("default: every tier"),
    flag("--listen", "HOST:PORT", "where the routes are served; default: 127.0.0.1:9477"),
    flag("--every", "T", "the time between two probes of a replica; default: 30s"),
    flags.NOTIFY,
    flag("--token-env", "VAR", "the variable that holds a token, which callers must then send"),
    flag("--duration", "T", "stop after this long, with the verdict as the exit code"),
    *(option for option in flags.SERVE if option.name not in ("seed", "deadline")),
    example="watch --tier fast --notify-env SLACK_WEBHOOK",
    epilog="SIGHUP makes it read the config again.",
)
def watch(console: Console, tier: tuple[str, ...] = (), **given: Any) -> int:
    return console.run(preflight.run_watch, *tier, **given)
