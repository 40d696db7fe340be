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
from .text import MIB, read_text
from .tier import Tier

DEFAULT_PATH = Path("preflight.toml")
# TOML has no bare `32k` or `20m`, but people type them.
_BARE_UNIT = re.compile(
    r"(?im)^([ \t]*[\w.-]+[ \t]*=[ \t]*)(\d[\d.]*(?:ms|[kmshd]))([ \t]*(?:#.*)?)$"
)


class Sections(Settings):
    """The top level of the file. Tiers stay as tables until settings are laid over them."""

    evidence_dir: ConfigPath | None = None
    """Where results are kept. By default `evidence`, beside the config."""
    keep_days: Size | None = None
    """Delete older runs and users' prompts. By default, they are kept."""
    plugins: tuple[ConfigPath, ...] = ()
    """Python files with your own checks."""
    defaults: dict[str, Any] = {}
    """Keys for every tier."""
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

    def tier(self, which: str | Tier | None, settings: Mapping[str, object] = {}) -> Tier:
        """A tier under `settings`: one of the file's, a caller's own, or what they describe."""
        self.require_known(settings)
        if isinstance(folder := settings.get("model_files"), str | Path):
            # A flag's path starts from the working directory, and not from the config's.
            settings = {**settings, "model_files": Path(folder).expanduser().absolute()}
        if isinstance(which, Tier):
            tier = self._overridden(which, settings)
        else:
            tier = self._from_tables(which, settings)
        implied = tier.implied_checks
        if "checks" in settings:
            implied = ("template",) if folder else ()
        return tier.model_copy(update={"checks": (*tier.checks, *implied)})

    @staticmethod
    def require_known(settings: Mapping[str, object]) -> None:
        for key in settings.keys() - Tier.model_fields.keys():
            raise UsageError(f"unknown setting {key!r}; {suggest(key, Tier.model_fields)}")

    def _from_tables(self, name: str | None, settings: Mapping[str, object]) -> Tier:
        own: dict[str, Any] = {}
        if name is not None:
            if name not in self.sections.tiers:
                if not self.path.exists():
                    raise UsageError(f"no {self.path} here; write one with `preflight init`")
                known = suggest(name, self.sections.tiers)
                raise UsageError(f"{self.path}: no tier {name!r}; {known}")
            own = self.sections.tiers[name] | {"name": name}

        def where(keys: list[str]) -> str:
            if keys and keys[0] in settings:
                return _setting(keys)
            if keys and keys[0] in self.sections.defaults and keys[0] not in own:
                return _place(self.path, ["defaults", *keys])
            return _place(self.path, ["tiers", name, *keys]) if name else _setting([])

        table = _merged(self.sections.defaults, own) | dict(settings)
        return validate(Tier, table, where, self.path.parent)

    def _overridden(self, tier: Tier, settings: Mapping[str, object]) -> Tier:
        """A caller's tier is whole: [defaults] add nothing, and its values are not read twice."""
        table = {key: getattr(tier, key) for key in tier.model_fields_set} | dict(settings)
        checked = validate(Tier, table, _setting, self.path.parent)
        return tier.model_copy(update={key: getattr(checked, key) for key in settings})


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
    text = read_text(path, 4 * MIB)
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


def _setting(keys: list[str]) -> str:
    return f"`{keys[0]}`" if keys else "`settings`"


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    nested = {
        key: _merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return under | over | nested
