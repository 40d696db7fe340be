"""Commands and flags on click, made strict: no flag is dropped in silence, and no key is echoed."""

import re
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from ..errors import NoTierError, UsageError, suggest
from ..report.text import printable

# Checking only the last of two would pass the first unseen.
_SUBJECTS = {"tier", "base_url", "model", "candidate", "control", "canary", "evidence", "log"}
_LIKE_A_FLAG = re.compile(r"--|--?[A-Za-z][^ ]*")
PATH = click.Path(path_type=Path, readable=False)


def complain(message: str) -> None:
    print(f"preflight: {printable(message)}", file=sys.stderr)


def flag(names: str, metavar: str, help: str, **options: Any) -> click.Option:
    """A flag of one value. Scripts override one by giving it again, and are told that they did."""
    if metavar in ("FILE", "DIR"):
        options["type"] = PATH
    return click.Option(
        names.split(), metavar=metavar, help=help, multiple=True, callback=_last, **options
    )


def repeatable(name: str, metavar: str, help: str, **options: Any) -> click.Option:
    return click.Option([name], metavar=metavar, help=help, multiple=True, **options)


def switch(names: str, help: str) -> click.Option:
    return click.Option(names.split(), is_flag=True, help=help)


class Several(click.Option):
    """A flag that takes every word up to the next flag, as in `--tier a b`."""


def _last(ctx: click.Context, option: click.Parameter, values: tuple[object, ...]) -> object:
    if len(set(values)) > 1 and not ctx.resilient_parsing:
        if option.name in _SUBJECTS:
            ctx.fail(f"{option.opts[0]} is given twice, and this command takes one")
        complain(f"warning: {option.opts[0]} is given twice, and only the last counts")
    return values[-1] if values else None


class Command(click.Command):
    """Its function gets a `Console`, and as keywords the flags that were given."""

    allow_extra_args = True  # We refuse them ourselves, since click would print them.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        try:
            self._require_values(ctx, args)
            if super().parse_args(ctx, self._spread(args)):
                ctx.fail("there is an argument too many")
        except click.UsageError as error:
            message = self._explain(ctx, error)
            raise UsageError(f"{message} (see `preflight {self.name} --help`)") from None
        return []

    def invoke(self, ctx: click.Context) -> int:
        # Imported here, so that help and completion load no library but click.
        from .console import Console
        from .verbose import logging_to_stderr

        given = {
            name: value
            for name, value in ctx.params.items()
            if value is not None and value is not False and value != ()
        }
        if given.pop("verbose", False):
            ctx.with_resource(logging_to_stderr())
        assert self.callback
        try:
            code: int = self.callback(Console.taking(given, self.spell), **given)
        except NoTierError as error:
            raise UsageError(f"{self.spell(str(error))}; see `preflight --help`") from None
        except UsageError as error:
            raise UsageError(self.spell(str(error))) from None
        return code

    def spell(self, message: str) -> str:
        """The message with each `setting` that it names as this command's flag."""
        flags = {each.name: each.opts[0] for each in self._options} | {"settings": "flags"}
        return re.sub(r"`(\w+)`", lambda match: flags.get(match[1], match[0]), message)

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage(ctx.command_path, " ".join(self.collect_usage_pieces(ctx)), "usage: ")

    @property
    def _options(self) -> list[click.Option]:
        return [each for each in self.params if isinstance(each, click.Option)]

    def _require_values(self, ctx: click.Context, words: list[str]) -> None:
        """click would read `--output $UNSET --dry-run` as a file's name, and run for real."""
        with_value = {name for each in self._options if not each.is_flag for name in each.opts}
        for word, following in pairwise([*words, "--"]):
            if word in with_value and _LIKE_A_FLAG.fullmatch(following):
                ctx.fail(f"argument {word}: expected one argument")

    def _spread(self, words: list[str]) -> list[str]:
        """`--tier a b` as `--tier a --tier b`."""
        several = {each.opts[0] for each in self._options if isinstance(each, Several)}
        spread: list[str] = []
        for word in words:
            if len(spread) > 1 and spread[-2] in several and not word.startswith("-"):
                spread.append(spread[-2])
            spread.append(word)
        return spread

    def _explain(self, ctx: click.Context, error: click.UsageError) -> str:
        if isinstance(error, click.NoSuchOption):
            known = [name for each in self.get_params(ctx) for name in each.opts if name[0] == "-"]
            return f"unknown flag {error.option_name}; {suggest(error.option_name, known)}"
        if isinstance(error, click.MissingParameter) and error.param:
            return f"the following arguments are required: {error.param.opts[0]}"
        if isinstance(error, click.BadParameter) and error.param:
            return f"argument {error.param.opts[0]}: {error.message}"
        return error.message


def command(
    summary: str, *params: click.Parameter, epilog: str | None = None
) -> Callable[[Callable[..., int]], Command]:
    def declare(function: Callable[..., int]) -> Command:
        return Command(
            function.__name__,
            {"help_option_names": ["-h", "--help"], "max_content_width": 100},
            callback=function,
            params=list(params),
            help=summary,
            epilog=epilog,
        )

    return declare
