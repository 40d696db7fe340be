"""preflight.toml as a whole."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError, suggest
from .deployment import Gpu, Router, Rule, Tenant
from .fields import ConfigPath, Settings, Size, validate
from .text import read_text
from .tier import Tier

DEFAULT_PATH = Path("preflight.toml")
# TOML has no bare `32k` or `20m`, but people type them.
_BARE_UNIT = re.compile(
    r"(?im)^([ \t]*[\w.-]+[ \t]*=[ \t]*)(\d[\d.]*(?:ms|[kmshd]))([ \t]*(?:#.*)?)$"
)


class Sections(Settings):
    """The top level of the file. Tiers stay as tables until flags are laid over them."""

    evidence_dir: ConfigPath | None = None
    keep_days: Size | None = None
    plugins: tuple[ConfigPath, ...] = ()
    defaults: dict[str, Any] = {}
    tiers: dict[str, dict[str, Any]] = {}
    router: Router | None = None
    tenants: dict[str, Tenant] = {}
    gpus: dict[str, Gpu] = {}
    rules: tuple[Rule, ...] = ()


@dataclass(frozen=True)
class Config:
    path: Path
    sections: Sections

    @property
    def evidence_dir(self) -> Path:
        return self.sections.evidence_dir or self.path.parent / "evidence"

    def tiers(self) -> list[Tier]:
        return [self.tier(name) for name in self.sections.tiers]

    def tier(self, name: str | None, flags: Mapping[str, object] = {}) -> Tier:
        """The named tier, or with no name the one that `flags` describe."""
        own: dict[str, Any] = {}
        if name is not None:
            if name not in self.sections.tiers:
                if not self.path.exists():
                    raise UsageError(f"no {self.path} here; write one with `preflight init`")
                known = suggest(name, self.sections.tiers)
                raise UsageError(f"{self.path}: no tier {name!r}; {known}")
            own = self.sections.tiers[name] | {"name": name}

        def where(keys: list[str]) -> str:
            if keys and keys[0] in flags:
                return "--" + keys[0].replace("_", "-")
            if keys and keys[0] in self.sections.defaults and keys[0] not in own:
                return f"{self.path}: {'.'.join(['defaults', *keys])}"
            return f"{self.path}: {'.'.join(['tiers', name, *keys])}" if name else "flags"

        table = _merged(self.sections.defaults, own) | dict(flags)
        tier = validate(Tier, table, where, self.path.parent)
        if "checks" in flags:
            return tier
        return tier.model_copy(update={"checks": (*tier.checks, *tier.implied_checks)})


def load_config(path: Path | None = None) -> Config:
    """Read and check the whole file. Only the default path may be absent."""
    if path is None and not DEFAULT_PATH.exists():
        return Config(DEFAULT_PATH, Sections())
    path = path or DEFAULT_PATH
    table = _parse(path)
    sections = validate(Sections, table, lambda keys: _place(path, keys), path.parent)
    _check_keys(path, ["defaults"], sections.defaults)
    for name, tier in sections.tiers.items():
        _check_keys(path, ["tiers", name], tier)
    config = Config(path, sections)
    for each in config.tiers():
        for gpu in set(each.gpu) - sections.gpus.keys():
            known = suggest(gpu, sections.gpus)
            raise UsageError(f"{path}: tiers.{each.name}.gpu: there is no [gpus.{gpu}]; {known}")
    return config


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return tomllib.loads(_BARE_UNIT.sub(r'\1"\2"\3', text))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: it is nested too deeply") from None


def _check_keys(path: Path, keys: list[str], table: dict[str, Any]) -> None:
    known = Tier.model_fields.keys() - {"name"}
    for key in table.keys() - known:
        raise UsageError(f"{_place(path, keys)}: unknown key {key!r}; {suggest(key, known)}")


def _place(path: Path, keys: list[str]) -> str:
    return f"{path}: {'.'.join(keys)}" if keys else str(path)


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    nested = {
        key: _merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return under | over | nested
