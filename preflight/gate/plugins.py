"""Load checks, finding codes and engines: from entry points, and the files that a config lists."""

import importlib.util
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TypeVar

from ..errors import UsageError
from ..evidence.codes import Code, built_in_codes, set_plugin_codes
from ..wire.engines import BUILT_IN_ENGINES, Engine, set_plugin_engines
from ..wire.protocols import PROTOCOLS
from .check import Check

GROUP = "preflight.checks"
T = TypeVar("T")


@dataclass
class Plugins:
    checks: dict[str, Check] = field(default_factory=dict)
    codes: dict[str, Code] = field(default_factory=dict)
    engines: dict[str, Engine] = field(default_factory=dict)
    # This maps a plugin's name to the reason why it did not load.
    broken: dict[str, str] = field(default_factory=dict)
    only_ours: bool = True

    def load(self, name: str, source: str, read: Callable[[], list[object]]) -> None:
        try:
            self._add(read())
        except (Exception, SystemExit) as error:
            self.broken[name] = f"{source} did not load: {type(error).__name__}: {error}"

    def _add(self, members: list[object]) -> None:
        """Add all that a plugin declares, or nothing."""
        checks = [(member.name, member) for member in members if isinstance(member, Check)]
        codes = [(member.name, member) for member in members if isinstance(member, Code)]
        engines = _engines_among(members)
        if not (checks or codes or engines):
            raise TypeError("it has no @check function, Code or Engine")
        _require_free("a check", checks, self.checks)
        _require_free("a code", codes, built_in_codes() | self.codes)
        taken = {
            str(engine.name): type(engine) for engine in (*BUILT_IN_ENGINES, *self.engines.values())
        }
        _require_free("an engine", engines, taken)
        self.engines |= {name: kind() for name, kind in engines}
        self.codes.update(codes)
        self.checks.update(checks)


def load_plugins(files: Iterable[Path] = ()) -> Plugins:
    """Load the plugins, and register their codes and engines in place of any earlier call's."""
    plugins = Plugins()
    for entry in sorted(entry_points(group=GROUP), key=_listing_order):
        plugins.only_ours &= _is_ours(entry)
        source = f"the entry point {entry.name} = {entry.value}"
        plugins.load(entry.name, source, partial(_read_entry_point, entry))
    for path in {path.resolve(): path for path in files}.values():
        if not path.is_file():
            raise UsageError(f"plugins: there is no file {path}")
        plugins.only_ours = False
        plugins.load(path.name, str(path), partial(_read_file, path))
    set_plugin_codes(plugins.codes.values())
    set_plugin_engines(plugins.engines.values())
    return plugins


def _engines_among(members: list[object]) -> list[tuple[str, type[Engine]]]:
    """Return a plugin's engines, without built-in ones that it imports or nameless base classes."""
    ours = {Engine, *map(type, BUILT_IN_ENGINES)}
    classes = [member for member in members if isinstance(member, type)]
    kinds = [kind for kind in classes if issubclass(kind, Engine) and kind not in ours]
    for kind in kinds:
        if not kind.name and not kind.__subclasses__():
            raise TypeError(f"the engine {kind.__name__} has no name")
    return [(kind.name, kind) for kind in kinds if kind.name]


def _require_free(what: str, named: list[tuple[str, T]], taken: Mapping[str, T]) -> None:
    """Refuse a taken name, unless it is the same object: entry points can share a module."""
    seen = dict(taken)
    for name, member in named:
        if seen.setdefault(name, member) is not member:
            raise TypeError(f"there is already {what} named {name!r}")


def _listing_order(entry: EntryPoint) -> tuple[bool, int, str]:
    """List built-in plugins first, so that a name clash is blamed on the other plugin."""
    ranks = {name: rank for rank, name in enumerate(PROTOCOLS["chat"].default_checks)}
    return not _is_ours(entry), ranks.get(entry.name, len(ranks)), entry.name


def _is_ours(entry: EntryPoint) -> bool:
    return entry.value.startswith("preflight_checks.")


def _read_entry_point(entry: EntryPoint) -> list[object]:
    """Read an entry point. One that names a check also loads its module's codes and engines."""
    found = entry.load()
    if not isinstance(found, Check | Code) and not _engines_among([found]):
        return list(vars(found).values())
    beside = vars(sys.modules[entry.module]).values()
    return [found, *(member for member in beside if not isinstance(member, Check))]


def _read_file(path: Path) -> list[object]:
    name = f"preflight_plugin_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    # Dataclasses and pydantic look their module up by name.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return list(vars(module).values())
