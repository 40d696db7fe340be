"""Strict commands on top of click: no flag is silently dropped, and no secret is echoed."""

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from ..errors import NoTierError, UsageError, suggest
from .streams import complain

# These can't be given twice, since the first would seem to pass without being checked.
_SUBJECTS = {"tier", "base_url", "model", "candidate", "control", "canary", "evidence", "log"}
_LIKE_A_FLAG = re.compile(r"--|--?[A-Za-z][^ ]*")
OWN_FLAGS = "Flags"
PATH = click.Path(path_type=Path, readable=False)


class Option(click.Option):
    # This is the heading under which `--help` lists it. A command's own flags have none.
    section: str | None = None


def in_section(heading: str, *options: Option) -> list[Option]:
    """Mark flags that many commands share, so that `--help` lists them after a command's own."""
    for option in options:
        option.section = heading
    return list(options)


def flag(names: str, metavar: str, help: str, **options: Any) -> Option:
    """Declare a flag with one value. If it is repeated, the last one counts, with a warning."""
    if metavar in ("FILE", "DIR"):
        options["type"] = PATH
    return Option(
        names.split(), metavar=metavar, help=help, multiple=True, callback=_last, **options
    )


def repeatable(name: str, metavar: str, help: str, **options: Any) -> Option:
    return Option([name], metavar=metavar, help=help, multiple=True, **options)


def switch(names: str, help: str) -> Option:
    return Option(names.split(), is_flag=True, help=help)


class MultiValueOption(Option):
    """A flag that takes every word up to the next flag, as in `--tier a b`."""


def _last(ctx: click.Context, option: click.Parameter, values: tuple[object, ...]) -> object:
    if len(set(values)) > 1 and not ctx.resilient_parsing:
        if option.name in _SUBJECTS:
            ctx.fail(f"{option.opts[0]} is given twice, and this command takes one")
        complain(f"warning: {option.opts[0]} is given twice, and only the last counts")
    return values[-1] if values else None


class Command(click.Command):
    """A command whose function gets a `Console`, and the given flags as keywords."""

    allow_extra_args = True  # We refuse them ourselves, since click would print them.
    example: str

    @property
    def description(self) -> str:
        summary = str(self.help)
        return f"{summary[0].upper()}{summary[1:]}. {self.epilog or ''}".strip()

    @property
    def sections(self) -> dict[str, list[Option]]:
        """Return the flags by heading, with the command's own first."""
        sections: dict[str, list[Option]] = {OWN_FLAGS: []}
        for option in self._options:
            sections.setdefault(option.section or OWN_FLAGS, []).append(option)
        return {heading: options for heading, options in sections.items() if options}

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        formatter.write_text(self.description)
        formatter.write(f"\nExample:\n  preflight {self.example}\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in self.sections.items():
            with formatter.section(heading):
                formatter.write_dl([row for opt in options if (row := opt.get_help_record(ctx))])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write nothing, since the epilog follows the summary."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        try:
            self._require_values(ctx, args)
            if super().parse_args(ctx, self._spread(args)):
                ctx.fail("too many arguments")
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
            code: int = self.callback(Console(given, self.spell), **given)
        except NoTierError as error:
            raise UsageError(f"{self.spell(str(error))}; see `preflight --help`") from None
        except UsageError as error:
            raise UsageError(self.spell(str(error))) from None
        return code

    def spell(self, message: str) -> str:
        """Replace each `setting` in the message with this command's flag for it."""
        flags = {opt.name: opt.opts[0] for opt in self._options} | {"settings": "flags"}
        return re.sub(r"`(\w+)`", lambda match: flags.get(match[1], match[0]), message)

    @property
    def _options(self) -> list[Option]:
        return [param for param in self.params if isinstance(param, Option)]

    def _require_values(self, ctx: click.Context, words: list[str]) -> None:
        """Refuse `--output $UNSET --dry-run`, where click would take the flag for a file name."""
        with_value = {name for opt in self._options if not opt.is_flag for name in opt.opts}
        for word, following in pairwise([*words, "--"]):
            if word in with_value and _LIKE_A_FLAG.fullmatch(following):
                ctx.fail(f"{word} needs a value")

    def _spread(self, words: list[str]) -> list[str]:
        """Rewrite `--tier a b` as `--tier a --tier b`."""
        several = {opt.opts[0] for opt in self._options if isinstance(opt, MultiValueOption)}
        spread: list[str] = []
        for word in words:
            if len(spread) > 1 and spread[-2] in several and not word.startswith("-"):
                spread.append(spread[-2])
            spread.append(word)
        return spread

    def _explain(self, ctx: click.Context, error: click.UsageError) -> str:
        if isinstance(error, click.NoSuchOption):
            known = [name for opt in self.get_params(ctx) for name in opt.opts if name[0] == "-"]
            return f"unknown flag {error.option_name}; {suggest(error.option_name, known)}"
        return error.format_message().removesuffix(".")


def command(
    summary: str, *params: click.Parameter, example: str, epilog: str | None = None
) -> Callable[[Callable[..., int]], Command]:
    """Declare a command. Its `example` is what follows the word `preflight`."""

    def declare(function: Callable[..., int]) -> Command:
        declared = Command(
            function.__name__,
            {"help_option_names": ["-h", "--help"], "max_content_width": 100},
            callback=function,
            params=list(params),
            help=summary,
            epilog=epilog,
        )
        declared.example = example
        return declared

    return declare
