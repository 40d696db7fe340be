"""The command line: flags in, one call to the public API, a rendering and an exit code out."""

import os
import sys
from collections.abc import Sequence

import click
from click.shell_completion import CompletionItem, shell_complete

from .. import __version__
from ..errors import UsageError, suggest
from . import evals, gate, history, measure, promote, sim, watch
from .streams import complain, forgiving_output

# The help lists the commands under these headings.
GROUPS = {
    "Check a serve": [gate.run, gate.init, gate.checks, gate.waivers],
    "Find the cause of a failure": [gate.explain, history.replay, measure.soak, evals.audit],
    "Change what gets traffic": [promote.verify, promote.promote, promote.rollback, promote.ledger],
    "Compare two models": [evals.eval, evals.compare],
    "Measure speed and capacity": [measure.bench, measure.canary, measure.pool, measure.capacity],
    "Monitor production": [watch.watch, history.nightly, history.baseline, history.report],
    "Try it without a GPU": [sim.demo, sim.sim],
}
COMMANDS = {str(command.name): command for group in GROUPS.values() for command in group}
_COMPLETION_VARIABLE = "_PREFLIGHT_COMPLETE"
_USAGE = """\
Usage: preflight --base-url URL      check a serve, with no config
       preflight --tier NAME         check a tier of preflight.toml
       preflight COMMAND --help      see a command's example and flags

Is this live LLM serve fit for traffic?

{commands}

Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive, 130 or 143 interrupted"""


class _Preflight(click.Group):
    """The commands, of which `run` needs no name."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing and not args:
            return []  # The shell is completing the first word.
        if args[:1] in (["-h"], ["--help"], ["help"]):
            args = ["--help"]
        elif args != ["--version"] and (not args or args[0].startswith("-")):
            args = ["run", *args]
        return super().parse_args(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS and not ctx.resilient_parsing:
            # The word is not repeated: it may be a URL with a password.
            hint = "pass a URL with --base-url" if ":" in cmd_name else suggest(cmd_name, COMMANDS)
            raise UsageError(f"no such command; {hint}")
        return COMMANDS.get(cmd_name)

    def get_help(self, ctx: click.Context) -> str:
        sections = (
            "\n".join([f"{heading}:", *(f"  {cmd.name:<10}{cmd.help}" for cmd in group)])
            for heading, group in GROUPS.items()
        )
        return _USAGE.format(commands="\n\n".join(sections))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if incomplete.startswith("-"):
            return gate.run.shell_complete(ctx, incomplete)
        return super().shell_complete(ctx, incomplete)


@click.group(cls=_Preflight, commands=COMMANDS)
@click.help_option("-h", "--help")
@click.version_option(__version__, message="preflight %(version)s")
def root() -> None:
    pass


def main(argv: Sequence[str] | None = None) -> int:
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        return shell_complete(root, {}, "preflight", _COMPLETION_VARIABLE, instruction)
    with forgiving_output():
        try:
            try:
                return _invoke(list(sys.argv[1:] if argv is None else argv))
            finally:
                sys.stdout.flush()
        except UsageError as error:
            complain(str(error))
            return 2
        except KeyboardInterrupt:
            return 130
        except OSError as error:
            complain(f"the result is not on record: {error}")
            return 3


def _invoke(words: list[str]) -> int:
    # Not `root.main`, which would exit 1, our "fail", for a Ctrl-C.
    try:
        with root.make_context("preflight", words) as ctx:
            code: int = root.invoke(ctx)
            return code
    except click.exceptions.Exit as done:
        return done.exit_code
