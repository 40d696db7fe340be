"""preflight checks"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..config.file import load_config
from ..config.tier import DEFAULT_CHECKS
from ..evidence.codes import finding
from ..gate.check import Check
from ..gate.plugins import load_plugins
from ..report.terminal import Terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: preflight.toml")


def main(args: Namespace) -> int:
    plugins = load_plugins(load_config(args.config).sections.plugins)
    terminal = Terminal()
    terminal.table([[each.name, _kind(each), each.summary] for each in plugins.checks.values()])
    terminal.findings(finding("plugin-broken", why) for why in plugins.broken.values())
    return 3 if plugins.broken else 0


def _kind(check: Check) -> str:
    if check.name in DEFAULT_CHECKS:
        return "default"
    return "exclusive" if check.exclusive else ""
