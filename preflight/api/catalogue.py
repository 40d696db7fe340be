"""The checks and the finding codes that there are."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError, suggest
from ..evidence.codes import Code, built_in_codes, catalogue, finding
from ..evidence.document import Finding
from ..gate.plugins import Plugins, load_plugins
from ..wire.protocols import PROTOCOLS
from .settings import open_config


@dataclass(frozen=True)
class ListedCheck:
    name: str
    summary: str
    default: bool
    exclusive: bool
    apis: tuple[str, ...]


@dataclass(frozen=True)
class CheckList:
    checks: list[ListedCheck]
    # One for each plugin that did not load.
    findings: list[Finding]


def list_checks(*, config: Path | str | None = None) -> CheckList:
    """Return the built-in checks, and those of plugins."""
    plugins = _load_plugins(config)
    defaults = {name for protocol in PROTOCOLS.values() for name in protocol.default_checks}
    return CheckList(
        [
            ListedCheck(
                check.name,
                check.summary,
                check.name in defaults,
                check.exclusive,
                tuple(filter(check.applies_to, PROTOCOLS)),
            )
            for check in plugins.checks.values()
        ],
        [finding("plugin-broken", why) for why in plugins.broken.values()],
    )


def list_codes(*, config: Path | str | None = None) -> list[Code]:
    """Return the built-in finding codes, and those of plugins."""
    _load_plugins(config)
    return list(catalogue().values())


def explain_code(code: str, *, config: Path | str | None = None) -> Code:
    """Return what a finding code means, and how to fix it."""
    name = code.lower().replace("_", "-")
    # A built-in code is explained even where the config is broken.
    if name not in built_in_codes():
        _load_plugins(config)
    if name not in catalogue():
        raise UsageError(f"no finding code is named {code!r}; {suggest(code, catalogue())}")
    return catalogue()[name]


def _load_plugins(config: Path | str | None) -> Plugins:
    loaded, _ = open_config(config, None)
    return load_plugins(loaded.sections.plugins)
