"""The one exception that reaches users, and helpers for explaining errors."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """A bad setting, config or input file. Nothing was sent or changed, and the exit code is 2.

    The message names a setting in backticks, as in `allow_busy`. The command line spells that
    as its flag.
    """


class NoTierError(UsageError):
    """Nothing says which serve is meant."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the nearest known name, or else all of them."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"known: {', '.join(names) or 'none'}"


def innermost(error: BaseException) -> BaseException:
    """Return the exception that a task group wrapped."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
