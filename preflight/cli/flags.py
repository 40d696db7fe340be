"""The flags that commands share, and the variables that stand in for some."""

import os
import re
from pathlib import Path
from typing import Any

import click

from ..errors import UsageError
from ..report import FORMATS
from .parsing import MultiValueOption, Option, flag, in_section, repeatable, switch
from .streams import complain

_VARIABLES = {"base_url": "PREFLIGHT_BASE_URL", "tier": "PREFLIGHT_TIER"}
_TIER_HEADER = re.compile(r"""(?m)^\s*\[tiers\.(?:["']([\w.-]+)["']|([\w-]+))""")


def tier_names(ctx: click.Context, _: click.Parameter, begun: str) -> list[str]:
    """List tier names for shell completion, without the delay of validating the config."""
    try:
        text = Path(ctx.params.get("config") or "preflight.toml").read_text(errors="replace")
    except OSError:
        return []
    names = {quoted or bare for quoted, bare in _TIER_HEADER.findall(text)}
    return sorted(name for name in names if name.startswith(begun))


def tier(help: str = "a tier of the config") -> Option:
    return flag("--tier", "NAME", help, shell_complete=tier_names)


def tiers(help: str) -> Option:
    return MultiValueOption(
        ["--tier"], metavar="NAME...", help=help, multiple=True, shell_complete=tier_names
    )


def config(names: str, help: str) -> Option:
    return flag(names, "FILE", help, default=_config_of_the_environment)


def _config_of_the_environment() -> tuple[str, ...]:
    # As click's `envvar`, a path with a colon would be split in two.
    path = os.environ.get("PREFLIGHT_CONFIG")
    return (path,) if path else ()


def with_variables(given: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return the flags, with `base_url` or `tier` from the environment if they name no serve."""
    if "base_url" in given or "tier" in given:
        return given
    found = {name: value for name in names or _VARIABLES if (value := os.getenv(_VARIABLES[name]))}
    if len(found) > 1:
        # Together they would pass a tier on the evidence of whatever serve was last exported.
        raise UsageError("PREFLIGHT_BASE_URL and PREFLIGHT_TIER are both set; unset one")
    for name in found:
        complain(f"--{name.replace('_', '-')} is taken from {_VARIABLES[name]}")
    return given | found


CONFIG = config("--config", "default: $PREFLIGHT_CONFIG, or preflight.toml")
STORE = in_section(
    "Files", CONFIG, flag("--evidence-dir", "DIR", "default: evidence, beside the config")
)
REPORTS = in_section(
    "Output", *(flag(f"--{name}", "FILE", purpose) for name, purpose in FORMATS.items())
)
OUTPUT = in_section(
    "Output",
    flag("--output", "FILE", "also write the result here"),
    switch("--json", "print only the result, as JSON"),
    *REPORTS,
)
DRY_RUN = switch("--dry-run", "say what would be done, and stop")
VERBOSE = switch("-v --verbose", "log each request and decision to stderr")
REQUESTS = in_section(
    "Requests",
    flag("--api-key-env", "VAR", "the variable that holds the API key"),
    flag("--timeout", "S", "limit for a request; default: wait while the serve is working"),
    flag("--deadline", "S", "limit for the run; default: 1h"),
    flag("--seed", "N", "repeat the planted values of an earlier run"),
    DRY_RUN,
    VERBOSE,
)
BASE_URL, MODEL = in_section(
    "The serve",
    flag("--base-url", "URL", "the serve; no config is needed"),
    flag("--model", "NAME", "default: the only one that the serve lists"),
)
# The flags of every command that sends requests and gives a result.
JOB = [*REQUESTS, *STORE, *OUTPUT]
# The flags of such a command that reaches one serve, apart from --tier.
SERVE = [BASE_URL, MODEL, *JOB]
WAIT = flag("--wait", "S", "how long to wait for a serve that is loading")
REPLICA = MultiValueOption(
    ["--replica", "only_replicas"], metavar="URL...", help="only these replicas", multiple=True
)
ALLOW_BUSY = switch("--allow-busy", "use full load, even on a serve that has users")
SHOW_PROMPTS = switch("--show-prompts", "print the text of your own rows and their answers")
NOTIFY = flag("--notify-env", "VAR", "the variable that holds a webhook's URL, to report changes")
YES = switch("--yes", "do not ask for confirmation")
EVIDENCE_TERMS = [
    flag("--max-age", "T", "the oldest evidence to accept; default: 1h"),
    switch("--allow-simulated", "accept evidence from the simulator, for a rehearsal"),
]
LOAD = in_section(
    "Load",
    flag("--concurrency", "C", "streams at once; default: 4"),
    flag("--rate", "R", "requests a second in an open loop, in place of --concurrency"),
    flag("--requests", "N", "default: 80"),
    flag("--prompt-tokens", "N", "8k, a range 1k-32k, or a mix 1k:9,32k:1; default: 1k"),
    flag("--output-tokens", "N", "default: 32"),
    flag("--shared-prefix", "SHARE", "the share that prompts have in common; default: 0"),
    flag("--replay", "FILE", "send the sizes and timing of these records"),
)


def _by_gpu(ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> object:
    figures: dict[str, str] = {}
    for value in values:
        name, _equals, figure = value.rpartition("=")
        if name in figures:
            ctx.fail(f"--used-mib: {name or 'the GPU'} is given twice")
        figures[name] = figure
    return figures or None


USED_MIB = repeatable(
    "--used-mib", "GPU=MIB", "the memory in use, in place of asking nvidia-smi", callback=_by_gpu
)
