"""The command line. A command is a module with `configure(parser)` and `main(args)`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from .. import __version__
from ..errors import UsageError, suggest
from ..report.text import printable

COMMANDS = {
    "run": "check a live serve and write evidence (the default)",
    "init": "write a preflight.toml from a live serve",
    "checks": "list the checks",
    "explain": "say what a finding code means, and how to fix it",
    "verify": "say whether stored evidence vouches for the serve that is running now",
    "promote": "gate a tier, install a router config, prove it, or undo it",
    "rollback": "return to the router config before the last promotion",
    "ledger": "compare declared GPU memory with real use",
    "bench": "measure latency and throughput under a load",
    "canary": "judge a canary's latency against a control's",
    "pool": "work out what a KV pool holds, on paper",
    "capacity": "measure how many long sessions a serve holds at once",
    "nightly": "run every tier, and say what changed since its baseline",
    "baseline": "pin the run that nights are compared with",
    "report": "render evidence as HTML, JUnit, Markdown or Prometheus text",
    "demo": "gate a healthy and a broken simulated serve",
    "sim": "run a simulated serve",
}
_USAGE = """\
usage: preflight --base-url URL      check a serve, with no config
       preflight --tier NAME         check a tier of preflight.toml
       preflight COMMAND --help      see a command's flags

Is this live LLM serve fit for traffic?

commands:
{commands}

exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive, 130 or 143 interrupted"""


# Checking only the last of two would pass the first unseen.
_SUBJECTS = {"tier", "base_url", "model", "candidate", "control", "canary", "evidence", "log"}


class _Single(argparse.Action):
    """A flag of one value. Scripts override one by giving it again, and are told that they did."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        value: object,
        flag: str | None = None,
    ) -> None:
        given = vars(args).setdefault("given", set())
        if self.dest in given and getattr(args, self.dest) != value:
            if self.dest in _SUBJECTS:
                parser.error(f"{flag} is given twice, and this command takes one")
            _complain(f"warning: {flag} is given twice, and only the last counts", 0)
        given.add(self.dest)
        setattr(args, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.register("action", None, _Single)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except UsageError as error:
        return _complain(str(error), 2)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 3
    except OSError as error:
        return _complain(f"the result is not on record: {error}", 3)


def _dispatch(words: list[str]) -> int:
    if words[:1] in (["-h"], ["--help"], ["help"]):
        commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
        print(_USAGE.format(commands=commands))
        return 0
    if words == ["--version"]:
        print(f"preflight {__version__}")
        return 0
    name = words.pop(0) if words and not words[0].startswith("-") else "run"
    if name not in COMMANDS:
        hint = "pass a URL with --base-url" if ":" in name else suggest(name, COMMANDS)
        raise UsageError(f"no such command; {hint}")
    command = import_module(f".{name}", __name__)
    parser = _Parser(f"preflight {name}", description=COMMANDS[name], allow_abbrev=False)
    command.configure(parser)
    args, unknown = parser.parse_known_args(words)
    if unknown:
        # Only a flag's name is repeated: its value may be a key.
        flag = unknown[0].partition("=")[0]
        if not flag.startswith("-"):
            parser.error("there is an argument too many")
        parser.error(f"unknown flag {flag}; {suggest(flag, parser._option_string_actions)}")
    code: int = command.main(args)
    return code


def _complain(message: str, code: int) -> int:
    print(f"preflight: {printable(message)}", file=sys.stderr)
    return code
