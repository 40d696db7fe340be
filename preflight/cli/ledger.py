"""preflight ledger"""

from argparse import ArgumentParser, Namespace

from ..gpus.ledger import take_ledger
from ..report.promotion import show_ledger
from . import flags
from .outcome import deliver, result_of


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--tier", metavar="NAME", help="ask whether it fits, even while it is down")
    flags.add_used_mib(parser)
    flags.add_config(parser)
    flags.add_output(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    admitting = config.tier(args.tier) if args.tier else None
    reported = flags.used_mib(args, config)
    ledger = result_of(lambda: take_ledger(config, reported, admitting=admitting))
    if not ledger.gpus:
        return deliver(args, ledger, show_ledger)
    store.begin(ledger)
    return deliver(args, ledger, show_ledger, store=store)
