"""preflight nightly"""

from argparse import ArgumentParser, Namespace
from functools import partial

from ..errors import UsageError
from ..evidence.document import ALL_TIERS
from ..evidence.files import require_writable
from ..evidence.nightly import Night, Nightly
from ..latency.workload import drawn
from ..nightly.night import TierNight, nightly_plan
from ..nightly.schedule import run_nights
from ..report.progress import progress
from . import flags
from .outcome import deliver, dry_run, run_until_signal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tier", action="extend", nargs="+", metavar="NAME", help="default: every tier"
    )
    flags.add_requests(parser)
    flags.add_config(parser)
    flags.add_output(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    names = dict.fromkeys(args.tier or config.sections.tiers)
    if not names:
        raise UsageError(f"{config.path} has no tier; write one with `preflight init`")
    plans = [nightly_plan(config, name, flags.tier_flags(args)) for name in names]
    if args.dry_run:
        return dry_run(
            args,
            *(
                f"{plan.tier.name}: would run {', '.join(plan.names)}"
                + f", and time {drawn(plan.tier.load, seed=0)}" * timed
                for plan, timed in plans
            ),
        )
    for name in names:
        require_writable(store.newest_path(Night, name))
    nights = [TierNight(plan, timed, store) for plan, timed in plans]
    summary = Nightly(tier=ALL_TIERS)

    def describe() -> str:
        return "; ".join(filter(None, map(TierNight.describe, nights))) or "measuring latency"

    with progress(describe) as step:
        signalled = run_until_signal(partial(run_nights, nights, summary, step))
    return deliver(args, summary, store=store, signalled=signalled)
