"""A first preflight.toml from a router's config: a tier for each route, with its replicas."""

import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ..config import units
from ..config.secrets import is_secret_header
from ..config.tier import Tier
from ..config.urls import address_of
from ..wire.protocols import PROTOCOLS
from .base import Backend, Routes

_SMALLEST_WINDOW = 512
_HEAD = """\
# Written by `preflight init --from-router`. Gate every tier with: preflight --all
# needle_ctx is the window that a tier must hold: 32k tokens, where it is not set.
"""
_ROUTER = """
# For the `route` check and for `promote`, describe the router itself:
# [router]
# base_url = "http://127.0.0.1:4000/v1"
# config = {path}
"""


@dataclass
class StarterConfig:
    tables: dict[str, str] = field(default_factory=dict)
    # What was left out, and what is left to do.
    notes: list[str] = field(default_factory=list)

    def text(self, router_config: Path, folder: Path) -> str:
        """Return the text of a preflight.toml that will lie in `folder`."""
        path = _quoted(os.path.relpath(router_config, folder))
        notes = "".join(f"# {note}\n" for note in self.notes)
        tables = "".join(f"\n{table}" for table in self.tables.values())
        return _HEAD + notes + tables + _ROUTER.format(path=path)


def starter_from(routes: Routes) -> StarterConfig:
    """Write a tier for each route. The value of a key is never copied."""
    starter = StarterConfig()
    # A tier has one model, one API and one key, so rows that differ in those are tiers apart.
    groups = defaultdict[object, list[Backend]](list)
    for row in routes.backends:
        if why := why_left_out(row):
            starter.notes.append(f"Left out a row of {_quoted(row.route)}: {why}.")
        else:
            groups[row.route, row.model, row.api, row.key_variable].append(row)
    for rows in groups.values():
        _add_tier(starter, rows)
    if not routes.complete:
        starter.notes.append("The router keeps more routes in its database, which are not here.")
    starter.notes = list(dict.fromkeys(starter.notes))
    return starter


def why_left_out(row: Backend) -> str | None:
    if not row.has_provider and row.base_url and not row.hosted:
        return "its model names no provider, so LiteLLM skips the row"
    if row.hosted:
        return "it goes to a hosted provider"
    if not row.route or "*" in row.route:
        return "it names no one route"
    if not row.base_url and row.stored_credential and not row.url_variable:
        return (
            f"its address is in the credential {_quoted(row.stored_credential)}, which LiteLLM "
            "keeps in its database. Ask the running router for it with GET /credentials and the "
            "master key, then run `preflight init --base-url URL`"
        )
    if not row.base_url:
        what = f"the variable {_quoted(row.url_variable)}" if row.url_variable else "its address"
        return f"{what} is not set here; export it, or pass --env-file"
    if row.api not in PROTOCOLS:
        return f"no check speaks its API, {_quoted(row.api)}"
    try:
        path = units.base_url(row.base_url).split("/")[3:]
    except ValueError as error:
        return str(error)
    # A model's name is a common part of a path, and has hyphens where a key has none.
    key_like = (part for part in path if is_secret_header("", part))
    if any(re.match(r"(sk|hf|pk)[-_]|\w{16}|[\da-f-]{32}", part) for part in key_like):
        return "its URL seems to hold a key"
    return None


def _add_tier(starter: StarterConfig, rows: list[Backend]) -> None:
    row, name = rows[0], _free_name(rows[0].route, starter)
    urls = {address_of(url): url for url in (units.base_url(other.base_url) for other in rows)}
    first, *others = urls.values()
    lines = [f"[tiers.{_quoted(name) if '.' in name else name}]", f"base_url = {_quoted(first)}"]
    if others:
        lines.append("replicas = [\n" + "".join(f"  {_quoted(url)},\n" for url in others) + "]")
    if row.model:
        lines.append(f"model = {_quoted(row.model)}")
    lines.append(f"route = {_quoted(row.route)}")
    if row.api != "chat":
        lines.append(f"api = {_quoted(row.api)}")
    window = min((other.window for other in rows if other.window), default=0)
    if _SMALLEST_WINDOW <= window < Tier.model_fields["needle_ctx"].default:
        lines.append(f"needle_ctx = {window}")
    if row.key_variable:
        lines.append(f"api_key_env = {_quoted(row.key_variable)}")
        if not os.environ.get(row.key_variable):
            starter.notes.append(f"Export {row.key_variable} before the first run.")
    elif any(other.has_written_key for other in rows):
        lines.append('# api_key_env = "API_KEY"')
        starter.notes.append(f"The key of {name} was not copied; if it needs one, set api_key_env.")
    starter.tables[name] = "\n".join(lines) + "\n"


def _free_name(route: str, starter: StarterConfig) -> str:
    """Return a name that is unique in any letter case, since it also names a folder."""
    stem = re.sub(r"[^\w.-]+", "-", route, flags=re.ASCII)[:90].strip("-._") or "tier"
    taken = {name.lower() for name in starter.tables}
    names = (stem if n == 1 else f"{stem}-{n}" for n in range(1, len(taken) + 2))
    return next(name for name in names if name.lower() not in taken)


def _quoted(text: str) -> str:
    """Quote text as a TOML string, which also keeps it on one line in a comment."""
    escaped = json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped)
