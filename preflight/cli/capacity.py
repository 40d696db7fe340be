"""preflight capacity"""

from argparse import ArgumentParser, Namespace
from functools import partial

from ..capacity.grid import Grid
from ..report.progress import progress
from . import flags
from .outcome import deliver, dry_run, run_until_signal


def configure(parser: ArgumentParser) -> None:
    flags.add_serve(parser)
    add = parser.add_argument
    add("--depths", type=flags.sizes, required=True, metavar="N,N", help="each session's window")
    add("--concurrency", type=flags.sizes, required=True, metavar="C,C", help="sessions at once")
    add("--resume", action="store_true", help="keep the cells that the newest grid settled")
    flags.add_allow_busy(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    grid = Grid(flags.chosen_tier(args, config), args.depths, args.concurrency)
    if args.resume:
        grid.resume(store)
    if args.dry_run:
        return dry_run(args, f"would run {grid.totals()}.")
    with progress(grid.describe) as step:
        step(grid.totals())
        signalled = run_until_signal(partial(grid.run, store, step, allow_busy=args.allow_busy))
    return deliver(args, grid.result, store=store, signalled=signalled)
