"""The commands run, init, checks and explain."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import preflight

from ..errors import UsageError
from . import flags
from .flags import with_variables
from .parsing import PATH, command, flag, repeatable, switch

if TYPE_CHECKING:
    from .console import Console


@command(
    "check a live serve and write evidence (the default)",
    repeatable("--tier", "NAME", "one tier, or several", shell_complete=flags.tier_names),
    switch("--all", "every tier of the config"),
    flags.REPLICA,
    *flags.SERVE,
    repeatable("--checks", "A,B", "such as smoke,tools or all,-needle; see `preflight checks`"),
    repeatable("--api", "A,B", "such as chat,messages; default: what the serve speaks"),
    flag("--needle-ctx", "N", "the window to prove; default: 32k"),
    flag("--tool-batch", "N", "tool requests at once; default: 20"),
    flag("--model-files", "DIR", "the model's template and tokenizer; adds the check template"),
    flag("--thinking-mode", "MODE", "default, enabled or disabled; the first sends no switch"),
    flag("--reasoning-effort", "E", "such as low or high"),
    flags.ALLOW_BUSY,
    flags.WAIT,
    example="--base-url localhost:8000 --checks all,-needle",
)
def run(console: Console, **given: Any) -> int:
    for listed in given.keys() & {"checks", "api"}:
        given[listed] = ",".join(given[listed])
    if given.pop("all", False):
        if "tier" in given:
            raise UsageError("give --all or --tier, not both")
        return console.run(preflight.run_gates, **given)
    if len(set(given.get("tier", ()))) > 1:
        return console.run(preflight.run_gates, *given.pop("tier"), **given)
    if "tier" in given:
        given["tier"] = given["tier"][0]
    return console.run(preflight.run_gate, **with_variables(given))


@command(
    "write a preflight.toml from a live serve, or from a router's config",
    flag("--base-url", "URL", "the serve to describe"),
    flag("--from-router", "FILE", "write a tier for each of its routes"),
    flag("--env-file", "FILE", "the values of its os.environ/ names"),
    flags.MODEL,
    flag("--api", "A,B", "default: chat, or else what the serve speaks"),
    flag("--tier", "NAME", "default: fast"),
    flags.config("--config --output config", "the file to write; default: preflight.toml"),
    flags.WAIT,
    *flags.REQUESTS,
    example="init --base-url localhost:8000",
)
def init(console: Console, **given: Any) -> int:
    if "from_router" not in given:
        given = with_variables(given, "base_url")
    if not given.keys() & {"base_url", "from_router"}:
        raise UsageError("pass --base-url or --from-router (see `preflight init --help`)")
    new = console.call(preflight.run_init, **given)
    if new is None:
        return console.deliver()
    for finding in new.findings:
        console.err.finding(finding)
    if new.findings:
        return 3
    if given.get("dry_run"):
        print(new.text, end="")
    elif new.tiers:
        for note in new.notes:
            console.out.line(note)
        console.out.line(f"Wrote {new.path}, with {', '.join(new.tiers)}. Next: preflight --all")
    else:
        console.out.line(f"Wrote {new.path}. Next: preflight --tier {new.tier}")
    return 0


@command(
    "print the narrowest waivers with which a run would pass",
    click.Argument(["run"], required=False, type=PATH),
    flags.tier("use this tier's newest run"),
    *flags.STORE,
    example="waivers --tier fast",
    epilog="RUN is a gate run's folder, or its result file.",
)
def waivers(console: Console, **given: Any) -> int:
    listed = preflight.list_waivers(**given)
    if listed.waivers:
        console.out.line("# Use these in place of the tier's waivers, and write your own reasons.")
    elif not listed.unwaivable:
        console.out.line("# This run needs no waiver.")
    for waiver in listed.waivers:
        console.out.line(waiver.toml, wrap=False)
    for code in dict.fromkeys(finding.code for finding in listed.unwaivable):
        console.out.line(f"# {code} can't be waived.", wrap=False)
    return 0


@command("list the checks, and which are default for each API", flags.CONFIG, example="checks")
def checks(console: Console, **given: Any) -> int:
    listed, rows = preflight.list_checks(**given), []
    for check in listed.checks:
        only = "" if "chat" in check.apis else f" Over {', '.join(check.apis)}."
        rows.append([check.name, "exclusive" if check.exclusive else "", check.summary + only])
    console.out.table(rows)
    for api, names in listed.defaults.items():
        console.out.line(f"Default for {api}: {', '.join(names)}")
    console.out.findings(listed.findings)
    return 3 if listed.findings else 0


@command(
    "explain a finding code and its fix, or search the codes",
    click.Argument(["words"], nargs=-1, metavar="[CODE | WORD...]"),
    flags.CONFIG,
    example="explain truncated",
    epilog="With no argument, it lists every code.",
)
def explain(console: Console, words: tuple[str, ...] = (), **given: Any) -> int:
    query = " ".join(words)
    codes = preflight.list_codes(matching=query, **given)
    if len(codes) > 1:
        console.out.table([[code.name, code.effect, code.meaning] for code in codes])
    else:
        console.show_code(preflight.explain_code(codes[0].name if codes else query, **given))
    return 0
