"""preflight bench"""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from ..latency.bench import Benchmark
from ..latency.records import require_replaceable
from ..report.progress import progress
from . import flags, load_flags
from .outcome import deliver, dry_run, run_until_signal


def configure(parser: ArgumentParser) -> None:
    flags.add_serve(parser)
    load_flags.add_load(parser)
    parser.add_argument("--records", type=Path, metavar="FILE", help="write .jsonl or .csv here")


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    tier = flags.chosen_tier(args, config)
    benchmark = Benchmark(tier, *load_flags.chosen_load(args, tier))
    if args.dry_run:
        return dry_run(args, f"would send {tier.base_url} {benchmark.workload}.")
    if args.records:
        require_replaceable(args.records)
    with progress(benchmark.describe) as step:
        step(str(benchmark.workload))
        work = partial(benchmark.run, store, step, allow_busy=args.allow_busy, copy=args.records)
        signalled = run_until_signal(work)
    return deliver(args, benchmark.result, store=store, signalled=signalled)
