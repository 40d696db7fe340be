"""A first preflight.toml, from a live serve."""

import json
from dataclasses import dataclass
from pathlib import Path

from ..config.file import DEFAULT_PATH, Config, Sections
from ..errors import UsageError
from ..evidence.document import Finding
from ..evidence.files import require_writable, write_atomic
from ..report.text import printable
from ..wire.target import Target, UnreachableError, connect
from .observer import SILENT, Observer
from .settings import seconds, warn_unused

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


@dataclass(frozen=True)
class NewConfig:
    path: Path
    tier: str
    # Empty where the serve could not be reached; `findings` then say why.
    text: str
    findings: list[Finding]


async def run_init(
    base_url: str,
    *,
    tier: str = "fast",
    config: Path | str = DEFAULT_PATH,
    wait: float | str = 0,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> NewConfig:
    """Write a config with one tier for this serve. A dry run only returns its text."""
    path, wait = Path(config), seconds("wait", wait)
    chosen = Config(path, Sections(tiers={tier: {}})).tier(tier, settings | {"base_url": base_url})
    warn_unused(observer, settings, ["seed"], "init plants no value")
    if not dry_run:
        _require_new(path)
    try:
        text = _config_text(await connect(chosen, wait=wait))
    except UnreachableError as error:
        given = {*chosen.given, "wait"} if wait else chosen.given
        return NewConfig(path, tier, "", [error.finding(given)])
    if not dry_run:
        write_atomic(path, text.encode())
    return NewConfig(path, tier, text, [])


def _require_new(path: Path) -> None:
    if path.exists():
        raise UsageError(f"{path} exists; `dry_run` prints the tier for you to add")
    require_writable(path)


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
