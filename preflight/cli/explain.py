"""preflight explain"""

from argparse import ArgumentParser, Namespace

from ..errors import UsageError, suggest
from ..evidence.codes import GIVEN, catalogue
from ..report.terminal import Terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="leave it out to list all")


def main(args: Namespace) -> int:
    codes, terminal = catalogue(), Terminal()
    if args.code is None:
        terminal.table([[code.name, code.effect, code.meaning] for code in codes.values()])
        return 0
    if (code := codes.get(args.code.lower().replace("_", "-"))) is None:
        raise UsageError(f"no finding code is named {args.code!r}; {suggest(args.code, codes)}")
    terminal.line((code.name, "bold"), f" ({code.effect})")
    terminal.line(code.meaning, indent=2)
    terminal.line("Fix: ", code.fix, indent=2)
    for engine, fix in code.engines.items():
        terminal.line(f"On {engine}: ", fix, indent=2)
    for key, fix in code.given.items():
        terminal.line(f"Where {GIVEN[key]}: ", fix, indent=2)
    return 0
