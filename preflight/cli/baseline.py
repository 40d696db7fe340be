"""preflight baseline"""

from argparse import ArgumentParser, Namespace

from ..evidence.history import read_history
from ..nightly.baseline import pin
from . import flags
from .outcome import deliver, dry_run


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--tier", metavar="NAME", help="a tier of the config")
    parser.add_argument("run", nargs="?", metavar="RUN", help="default: the newest that passed")
    parser.add_argument("--dry-run", action="store_true", help="say what would be done, and stop")
    flags.add_config(parser)
    flags.add_output(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    pinned = pin(read_history(store, flags.chosen_tier(args, config).name), args.run)
    if args.dry_run:
        return dry_run(args, f"would pin the run {pinned.baseline_run_id}.")
    store.begin(pinned)
    return deliver(args, pinned, store=store)
