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
    # This maps each API to the names of its default checks.
    defaults: dict[str, tuple[str, ...]]


def list_checks(*, config: Path | str | None = None) -> CheckList:
    """Return the built-in checks, and those of plugins."""
    plugins = _load_plugins(config)
    defaults = {api: protocol.default_checks for api, protocol in PROTOCOLS.items()}
    return CheckList(
        [
            ListedCheck(
                check.name,
                check.summary,
                any(check.name in names for names in defaults.values()),
                check.exclusive,
                tuple(filter(check.applies_to, PROTOCOLS)),
            )
            for check in plugins.checks.values()
        ],
        [finding("plugin-broken", why) for why in plugins.broken.values()],
        defaults,
    )


def list_codes(*, matching: str = "", config: Path | str | None = None) -> list[Code]:
    """Return the finding codes: all, the one that `matching` names, or those with its words."""
    name = _code_name(matching)
    if name not in built_in_codes():
        _load_plugins(config)
    if name in catalogue():
        return [catalogue()[name]]
    words = name.split()
    found = [code for code in catalogue().values() if all(word in _text(code) for word in words)]
    return sorted(found, key=lambda code: -sum(word in code.name for word in words))


def explain_code(code: str, *, config: Path | str | None = None) -> Code:
    """Return what a finding code means, and how to fix it."""
    name = _code_name(code)
    # A built-in code is explained even where the config is broken.
    if name not in built_in_codes():
        _load_plugins(config)
    if name not in catalogue():
        raise UsageError(f"no finding code is named {code!r}; {suggest(code, catalogue())}")
    return catalogue()[name]


def _code_name(text: str) -> str:
    return text.lower().replace("_", "-")


def _text(code: Code) -> str:
    return _code_name(" ".join([code.name, code.meaning, code.fix, *code.engines.values()]))


def _load_plugins(config: Path | str | None) -> Plugins:
    loaded, _ = open_config(config, None)
    return load_plugins(loaded.sections.plugins)
