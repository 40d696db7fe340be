"""preflight run"""

from argparse import ArgumentParser, Namespace
from functools import partial

from ..evidence.document import ALL_TIERS, worst
from ..evidence.run import Run, Runs
from ..evidence.store import Store
from ..gate.plan import Plan, make_plan
from ..gate.runner import Gate
from ..report.progress import progress
from ..report.run import show_run
from ..report.terminal import Terminal
from . import flags
from .outcome import deliver, dry_run, run_until_signal


def configure(parser: ArgumentParser) -> None:
    flags.add_serve(parser, several=True)
    parser.add_argument(
        "--checks", action="append", metavar="A,B|all", help="default: smoke,json,needle,tools"
    )
    parser.add_argument("--needle-ctx", metavar="N", help="the window to prove; default: 32k")
    parser.add_argument("--tool-batch", metavar="N", help="tool requests at once; default: 20")
    parser.add_argument(
        "--thinking-mode", metavar="default|enabled|disabled", help="the default sends no switch"
    )
    parser.add_argument("--reasoning-effort", metavar="E", help="such as low or high")
    flags.add_wait(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    args.checks = None if args.checks is None else ",".join(args.checks)
    plans = [make_plan(config, tier) for tier in flags.chosen_tiers(args, config)]
    if not any("tools" in plan.names for plan in plans):
        flags.warn_unused(args, ["tool_batch"], "the check tools is not run")
    if args.dry_run:
        return dry_run(args, *map(_describe, plans))
    if len(plans) == 1:
        run, signalled = gate_with_progress(plans[0], store, args.wait)
        return deliver(args, run, show_run, store=store, signalled=signalled)

    # One after the other, since tiers may share a GPU.
    summary = Runs(tier=ALL_TIERS)
    for plan in plans:
        run, signalled = gate_with_progress(plan, store, args.wait)
        summary.tiers.append(run)
        if signalled:
            break
    summary.finish(worst(run.verdict for run in summary.tiers))
    return deliver(args, summary, partial(_show_runs, store), store=store, signalled=signalled)


def _show_runs(store: Store, terminal: Terminal, summary: Runs) -> None:
    for run in sorted(summary.tiers, key=lambda run: run.passed):
        show_run(terminal, run)
        terminal.line((str(store.path(run)), "dim"), wrap=False)
        terminal.line()


def gate_with_progress(plan: Plan, store: Store, wait: float = 0) -> tuple[Run, int | None]:
    gate = Gate(plan, store)
    with progress(gate.describe) as step:
        signalled = run_until_signal(partial(gate.run, wait=wait, tell=step))
    return gate.evidence, signalled


def _describe(plan: Plan) -> str:
    tier = plan.tier
    return (
        f"{tier.name}: would run {', '.join(plan.names)} against {tier.base_url}, with a window of "
        f"{tier.needle_ctx:,} tokens and {tier.tool_batch} tool requests at once."
    )
