"""A first preflight.toml, from a live serve or from a router's config."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from ..config.env_file import read_env_file
from ..config.file import DEFAULT_PATH, Config, Sections
from ..config.text import read_text
from ..errors import UsageError
from ..evidence.document import Finding
from ..evidence.files import require_writable, write_atomic
from ..report.text import printable
from ..routers import read_routes
from ..routers.files import UnparsedError, load
from ..routers.starter import starter_from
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
    # From a router's config: all the tiers, and what was left out or is left to do.
    tiers: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


async def run_init(
    base_url: str | None = None,
    *,
    from_router: Path | str | None = None,
    env_file: Path | str | None = None,
    tier: str = "fast",
    config: Path | str = DEFAULT_PATH,
    wait: float | str = 0,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> NewConfig:
    """Write a config: one tier for this serve, or one for each route of a router's config.

    A dry run only returns its text.
    """
    path, wait = Path(config), seconds("wait", wait)
    if (base_url is None) == (from_router is None):
        raise UsageError("give either `base_url` or `from_router`")
    if from_router is not None:
        Config.require_known(settings)
        unused = settings | {"tier": None if tier == "fast" else tier, "wait": wait or None}
        warn_unused(observer, unused, unused, "the tiers come from the router's config")
        return _from_router(Path(from_router), Path(env_file) if env_file else None, path, dry_run)
    warn_unused(observer, {"env_file": env_file}, ["env_file"], "it goes with `from_router`")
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


def _from_router(source: Path, env_file: Path | None, path: Path, dry_run: bool) -> NewConfig:
    if not dry_run:
        _require_new(path)
    variables = read_env_file(env_file, dict(os.environ)) if env_file else os.environ
    try:
        routes = read_routes(load(source, read_text(source)).tables, variables)
    except (UnparsedError, OSError) as error:
        raise UsageError(f"`from_router`: {error}") from None
    if routes is None:
        raise UsageError(f"{source} is no LiteLLM config, and has no [[router.tiers]]")
    starter = starter_from(routes)
    if not starter.tables:
        raise UsageError(" ".join([f"{source} names no serve to gate.", *starter.notes[:5]]))
    text, tiers = starter.text(os.path.relpath(source, path.parent)), tuple(starter.tables)
    if not dry_run:
        write_atomic(path, text.encode())
    return NewConfig(path, tiers[0], text, [], tiers, tuple(starter.notes))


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
