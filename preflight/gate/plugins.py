"""Find checks: in installed packages' entry points, and in the files that the config lists."""

import importlib.util
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from ..config.tier import DEFAULT_CHECKS
from ..errors import UsageError
from .check import Check

GROUP = "preflight.checks"


@dataclass
class Plugins:
    checks: dict[str, Check] = field(default_factory=dict)
    # By the name of the plugin: why it did not load.
    broken: dict[str, str] = field(default_factory=dict)
    only_ours: bool = True

    def load(self, name: str, source: str, read: Callable[[], object]) -> None:
        try:
            found = read()
            members = [found] if isinstance(found, Check) else vars(found).values()
            checks = [member for member in members if isinstance(member, Check)]
            if not checks:
                raise TypeError("it has no @check function")
            for each in checks:
                if self.checks.setdefault(each.name, each) is not each:
                    raise TypeError(f"another plugin already has a check named {each.name!r}")
        except (Exception, SystemExit) as error:
            self.broken[name] = f"{source} did not load: {type(error).__name__}: {error}"


def load_plugins(files: Iterable[Path] = ()) -> Plugins:
    plugins = Plugins()
    for entry in sorted(entry_points(group=GROUP), key=_listing_order):
        plugins.only_ours &= _is_ours(entry)
        plugins.load(entry.name, f"the entry point {entry.name} = {entry.value}", entry.load)
    for path in files:
        if not path.is_file():
            raise UsageError(f"plugins: there is no file {path}")
        plugins.only_ours = False
        plugins.load(path.name, str(path), partial(_import_file, path))
    return plugins


def _listing_order(entry: EntryPoint) -> tuple[bool, int, str]:
    """Ours come first, so that a clash of names is laid at the other plugin's door."""
    ranks = {name: rank for rank, name in enumerate(DEFAULT_CHECKS)}
    return not _is_ours(entry), ranks.get(entry.name, len(ranks)), entry.name


def _is_ours(entry: EntryPoint) -> bool:
    return entry.value.startswith("preflight_checks.")


def _import_file(path: Path) -> object:
    name = f"preflight_plugin_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    # Dataclasses and pydantic look their module up by name.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
