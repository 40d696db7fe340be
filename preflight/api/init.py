"""A first preflight.toml, from a live serve or from a router's config."""

import contextlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from ..config.env_file import read_env_file
from ..config.file import DEFAULT_PATH, Config, Sections
from ..errors import UsageError
from ..evidence.document import Finding
from ..evidence.files import require_writable, write_atomic
from ..evidence.observer import SILENT, Observer
from ..report.text import printable
from ..routers import routes_in_file
from ..routers.base import Backend
from ..routers.files import UnparsedError
from ..routers.serves import bare_tier
from ..routers.starter import starter_from, why_left_out
from ..send.apis import api_in_place_of_chat, spoken_by
from ..send.connect import connect, discover, identify
from ..send.target import Target
from ..wire.protocols import PROTOCOLS
from ..wire.protocols.base import CONVERSATION
from ..wire.unreachable import UnreachableError
from .settings import seconds, warn_unused

_TEMPLATE = """\
# Written by `preflight init` from a live {engine} serve. Run it with: preflight --tier {name}

[tiers.{key}]
base_url = {base_url}
model = {model}
{api_key_env}
# Name each API that your clients use. This serve answers by {spoken}.
api = {api}

# `preflight checks` lists the others; "all" runs every one.
checks = {checks}
"""
_WINDOW = """
# The window to prove, answer included. Set it to what your clients need; {window}.
needle_ctx = {needle_ctx}
"""
_CONVERSATION = """
# This many tool calls are asked for at once.
tool_batch = 20

# "enabled" or "disabled" sends the engine's switch. {thinks}
thinking_mode = "default"
"""
# For a serve that a router's config names, and that may be down or far away.
_ROW_PATIENCE_S = 10
_ROWS_AT_ONCE = 16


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
        variables = Path(env_file) if env_file else None
        return await _from_router(Path(from_router), variables, path, dry_run)
    warn_unused(observer, {"env_file": env_file}, ["env_file"], "it goes with `from_router`")
    chosen = Config(path, Sections(tiers={tier: {}})).tier(tier, settings | {"base_url": base_url})
    warn_unused(observer, settings, ["seed"], "init plants no value")
    if not dry_run:
        _require_new(path)
    try:
        if "api" not in settings and (
            api := await api_in_place_of_chat(await discover(chosen, wait=wait))
        ):
            chosen = chosen.over(api)
        target = await connect(chosen, wait=wait)
        text = _config_text(target, await spoken_by(target))
    except UnreachableError as error:
        given = {*chosen.given, "wait"} if wait else chosen.given
        return NewConfig(path, tier, "", [error.finding(given)])
    if not dry_run:
        write_atomic(path, text.encode())
    return NewConfig(path, tier, text, [])


async def _from_router(source: Path, env_file: Path | None, path: Path, dry_run: bool) -> NewConfig:
    if not dry_run:
        _require_new(path)
    variables = read_env_file(env_file, dict(os.environ)) if env_file else os.environ
    try:
        routes = routes_in_file(source, variables)
    except (UnparsedError, OSError) as error:
        raise UsageError(f"`from_router`: {error}") from None
    if routes is None:
        raise UsageError(f"{source} is no LiteLLM config, and has no [[router.tiers]]")
    rows, notes = await _ask_serves(routes.backends)
    starter = starter_from(replace(routes, backends=rows))
    starter.notes += notes
    if not starter.tables:
        raise UsageError(" ".join([f"{source} names no serve to gate.", *starter.notes[:5]]))
    text, tiers = starter.text(source, path.parent), tuple(starter.tables)
    if not dry_run:
        write_atomic(path, text.encode())
    return NewConfig(path, tiers[0], text, [], tiers, tuple(starter.notes))


async def _ask_serves(rows: list[Backend]) -> tuple[list[Backend], list[str]]:
    """Fill in each row's API and window from its serve. Also return notes for the operator."""
    found, turns = list(rows), anyio.Semaphore(_ROWS_AT_ONCE)
    limits: dict[int, int | None] = {}

    def note_window(index: int, target: Target) -> None:
        limits[index] = target.identity.context_limit
        windows = filter(None, [rows[index].window, _usable_window(target)])
        found[index] = replace(found[index], window=min(windows, default=None))

    async def ask(index: int, row: Backend) -> None:
        async with turns:
            with (
                anyio.move_on_after(_ROW_PATIENCE_S),
                contextlib.suppress(UnreachableError, UsageError),
            ):
                target = await discover(bare_tier(row))
                # A slow serve may not answer in time, so its listed window is taken first.
                target.identity = await target.engine.identify(target.client, target.card)
                note_window(index, target)
                if row.mode is None and (api := await api_in_place_of_chat(target)):
                    found[index], target = replace(row, mode=api), target.over(api)
                await identify(target)
                note_window(index, target)

    async with anyio.create_task_group() as group:
        for index, row in enumerate(rows):
            if not why_left_out(row):
                group.start_soon(ask, index, row)
    notes = []
    for index, row in enumerate(rows):
        if why_left_out(row) or not PROTOCOLS[found[index].api].generates:
            continue
        route, limit = _quoted(row.route), limits.get(index)
        if not found[index].window:
            notes.append(
                f"A serve of {route} did not tell its window; set needle_ctx if under 32k."
            )
        elif limit and row.window and limit < row.window:
            notes.append(
                f"The router promises {row.window} tokens for {route}; a serve holds {limit}."
            )
    return found, list(dict.fromkeys(notes))


def _usable_window(target: Target) -> int | None:
    """Return the window to prove. A thinking model needs room to reason on top of it."""
    limit = target.identity.context_limit
    if not limit or not target.protocol.generates:
        return None
    return max(512, limit - target.thinking_room(limit // 4))


def _require_new(path: Path) -> None:
    if path.exists():
        raise UsageError(f"{path} exists; `dry_run` prints the tier for you to add")
    require_writable(path)


def _config_text(target: Target, spoken: list[str]) -> str:
    tier, limit = target.tier, target.identity.context_limit
    key = f'api_key_env = "{tier.api_key_env}"' if tier.api_key_env else '# api_key_env = "API_KEY"'
    protocols = [target.over(api).protocol for api in tier.api]
    template = _TEMPLATE + _WINDOW * any(protocol.generates for protocol in protocols)
    template += _CONVERSATION * any(protocol.family == CONVERSATION for protocol in protocols)
    return template.format(
        api=json.dumps(tier.api),
        spoken=", ".join(spoken or tier.api),
        checks=json.dumps(target.protocol.default_checks if len(protocols) == 1 else ["default"]),
        engine=target.engine.name or "OpenAI-compatible",
        name=tier.name,
        key=_quoted(tier.name) if "." in tier.name else tier.name,
        base_url=_quoted(tier.base_url),
        model=_quoted(target.model),
        api_key_env=key + "\n",
        window=f"this serve holds {limit:,}" if limit else "this serve does not tell its limit",
        needle_ctx=min(tier.needle_ctx, _usable_window(target) or tier.needle_ctx),
        thinks=f"With none, this model {'thinks' if target.thinks else 'does not think'}.",
    )


def _quoted(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)
