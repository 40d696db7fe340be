"""The flags that commands share."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from ..config import units
from ..config.file import Config, load_config
from ..config.tier import Tier
from ..errors import UsageError, suggest
from ..evidence.files import require_writable
from ..evidence.store import Store

T = TypeVar("T")
FORMATS = {
    "html": "one self-contained page",
    "junit": "for CI",
    "markdown": "for a pull request or a job summary",
    "textfile": "for Prometheus, by node_exporter's textfile collector",
}


def _typed(parse: Callable[[str], T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


def _at_least_one(text: str) -> int:
    if (value := units.size(text)) < 1:
        raise ValueError("it must be at least 1")
    return value


def _positive(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise ValueError("it must be more than 0")
    return value


duration = _typed(units.duration)
positive = _typed(_positive)
size = _typed(_at_least_one)
sizes = _typed(lambda text: [_at_least_one(each) for each in text.split(",")])


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: preflight.toml")
    parser.add_argument(
        "--evidence-dir", type=Path, metavar="DIR", help="default: evidence, beside the config"
    )


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, metavar="FILE", help="also write the result here")
    parser.add_argument("--json", action="store_true", help="print the result alone, as JSON")
    add_formats(parser)


def add_formats(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reports")
    for name, purpose in FORMATS.items():
        group.add_argument(f"--{name}", type=Path, metavar="FILE", help=purpose)


def add_requests(parser: ArgumentParser) -> None:
    parser.add_argument("--api-key-env", metavar="VAR", help="the variable that holds the API key")
    parser.add_argument(
        "--timeout", metavar="S", help="for a request; default: while the serve shows life"
    )
    parser.add_argument("--deadline", metavar="S", help="for the run; default: 1h")
    parser.add_argument("--seed", metavar="N", help="repeat the planted values of an earlier run")
    parser.add_argument("--dry-run", action="store_true", help="say what would be done, and stop")


def add_serve(parser: ArgumentParser, *, several: bool = False) -> None:
    """Every flag of a command that reaches one serve and gives a result."""
    if several:
        parser.add_argument("--tier", action="append", metavar="NAME", help="one tier, or several")
    else:
        parser.add_argument("--tier", metavar="NAME", help="a tier of the config")
    parser.add_argument("--base-url", metavar="URL", help="a serve; no config is needed")
    parser.add_argument("--model", help="default: the only one that the serve lists")
    add_requests(parser)
    add_config(parser)
    add_output(parser)


def add_wait(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--wait", type=duration, default=0, metavar="S", help="for a serve that is loading"
    )


def add_evidence_terms(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--max-age", type=duration, default="1h", metavar="T", help="of the evidence; default: 1h"
    )
    parser.add_argument("--allow-simulated", action="store_true", help="for a rehearsal")


def add_allow_busy(parser: ArgumentParser) -> None:
    parser.add_argument("--allow-busy", action="store_true", help="load a serve that has users")


def add_used_mib(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--used-mib", action="append", default=[], metavar="GPU=MIB", help="in place of nvidia-smi"
    )


def used_mib(args: Namespace, config: Config) -> dict[str, int]:
    gpus, reported = list(config.sections.gpus), {}
    for given in args.used_mib:
        name, _, figure = given.rpartition("=")
        name = name or (gpus[0] if len(gpus) == 1 else "")
        if name not in gpus:
            raise UsageError(f"--used-mib: there is no GPU {name!r}; {suggest(name, gpus)}")
        if name in reported:
            raise UsageError(f"--used-mib: {name} is given twice")
        try:
            reported[name] = units.size(figure.removesuffix("MiB").strip())
        except ValueError:
            raise UsageError(f"--used-mib: {figure!r} is not a whole number of MiB") from None
    return reported


def warn_unused(args: Namespace, keys: Iterable[str], why: str) -> None:
    for key in keys:
        if key in getattr(args, "given", ()) or getattr(args, key, None) is True:
            flag = "--" + key.replace("_", "-")
            print(f"preflight: warning: {flag} has no effect: {why}", file=sys.stderr)


def tier_flags(args: Namespace) -> dict[str, object]:
    """A flag that is named like a tier key overrides that key."""
    given = {key: value for key, value in vars(args).items() if value is not None}
    return {key: value for key, value in given.items() if key in Tier.model_fields}


def open_config(args: Namespace) -> tuple[Config, Store]:
    config = load_config(args.config)
    for name in ("output", *FORMATS):
        if path := getattr(args, name, None):
            require_writable(path)
    return config, Store(args.evidence_dir or config.evidence_dir)


def chosen_tiers(args: Namespace, config: Config) -> list[Tier]:
    names = list(dict.fromkeys(args.tier or [None]))
    if len(names) > 1 and args.base_url:
        raise UsageError("--base-url would send every tier to one serve; give it with one --tier")
    return [_tier(name, args, config) for name in names]


def chosen_tier(args: Namespace, config: Config) -> Tier:
    return _tier(args.tier, args, config)


def _tier(name: str | None, args: Namespace, config: Config) -> Tier:
    names = list(config.sections.tiers)
    if name is None and not getattr(args, "base_url", None):
        if len(names) != 1:
            choices = f" ({', '.join(names)})" if names else ""
            raise UsageError(
                f"pass --base-url URL, or --tier NAME{choices}; see `preflight --help`"
            )
        name = names[0]
    return config.tier(name, tier_flags(args))
