"""preflight init"""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..config.file import DEFAULT_PATH, Config, Sections
from ..errors import UsageError
from ..evidence.files import require_writable, write_atomic
from ..report.terminal import Terminal
from ..report.text import printable
from ..wire.target import Target, UnreachableError, connect
from . import flags
from .outcome import result_of

_TEMPLATE = """\
# Written by `preflight init` from a live {engine} serve. Run it with: preflight --tier {name}

[tiers.{key}]
base_url = {base_url}
model = {model}
{api_key_env}
# `preflight checks` lists the others; "all" runs every one.
checks = ["smoke", "json", "needle", "tools"]

# The window to prove, answer included. Set it to what your clients need; {window}.
needle_ctx = {needle_ctx}

# This many tool calls are asked for at once.
tool_batch = 20

# "enabled" or "disabled" sends the engine's switch. {thinks}
thinking_mode = "default"
"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--base-url", required=True, metavar="URL", help="the serve to describe")
    parser.add_argument("--model", help="default: the only one that the serve lists")
    parser.add_argument("--tier", default="fast", metavar="NAME", help="default: fast")
    parser.add_argument(
        "--config", "--output", type=Path, default=DEFAULT_PATH, metavar="FILE", help="to write"
    )
    flags.add_wait(parser)
    flags.add_requests(parser)


def main(args: Namespace) -> int:
    tier = Config(args.config, Sections(tiers={args.tier: {}})).tier(
        args.tier, flags.tier_flags(args)
    )
    flags.warn_unused(args, ["seed"], "init plants no value")
    if not args.dry_run:
        if args.config.exists():
            raise UsageError(f"{args.config} exists; --dry-run prints the tier for you to add")
        require_writable(args.config)

    try:
        text = _config_text(result_of(lambda: connect(tier, wait=args.wait)))
    except UnreachableError as error:
        found = error.finding({*tier.given, "wait"} if args.wait else tier.given)
        Terminal(sys.stderr).finding(found)
        return 3
    if args.dry_run:
        print(text, end="")
    else:
        write_atomic(args.config, text.encode())
        Terminal().line(f"Wrote {args.config}. Next: preflight --tier {tier.name}")
    return 0


def _config_text(target: Target) -> str:
    tier, limit = target.tier, target.identity.context_limit
    # A thinking model needs room to reason on top of the window.
    room = limit and limit - (min(tier.reasoning_tokens, limit // 4) if target.thinks else 0)
    key = f'api_key_env = "{tier.api_key_env}"' if tier.api_key_env else '# api_key_env = "API_KEY"'
    return _TEMPLATE.format(
        engine=target.engine.name or "OpenAI-compatible",
        name=tier.name,
        key=_quoted(tier.name) if "." in tier.name else tier.name,
        base_url=_quoted(tier.base_url),
        model=_quoted(target.model),
        api_key_env=key + "\n",
        window=f"this serve holds {limit:,}" if limit else "this serve does not tell its limit",
        needle_ctx=max(512, min(tier.needle_ctx, room or tier.needle_ctx)),
        thinks=f"With none, this model {'thinks' if target.thinks else 'does not think'}.",
    )


def _quoted(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)
