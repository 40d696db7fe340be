"""preflight run"""

from argparse import ArgumentParser, Namespace
from functools import partial

from ..evidence.run import Run
from ..evidence.store import Store
from ..gate.plan import Plan, make_plan
from ..gate.runner import Gate
from ..report.progress import progress
from ..report.run import show_run
from . import flags
from .outcome import deliver, dry_run, run_until_signal


def configure(parser: ArgumentParser) -> None:
    flags.add_serve(parser)
    parser.add_argument("--checks", metavar="A,B|all", help="default: smoke,json,needle,tools")
    parser.add_argument("--needle-ctx", metavar="N", help="the window to prove; default: 32k")
    parser.add_argument("--tool-batch", metavar="N", help="tool requests at once; default: 20")
    parser.add_argument(
        "--thinking-mode", metavar="default|enabled|disabled", help="the default sends no switch"
    )
    parser.add_argument("--reasoning-effort", metavar="E", help="such as low or high")
    flags.add_wait(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    plan = make_plan(config, flags.chosen_tier(args, config))
    if args.dry_run:
        return dry_run(args, _describe(plan))
    run, signalled = gate_with_progress(plan, store, args.wait)
    return deliver(args, run, show_run, store=store, signalled=signalled)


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
