"""preflight rollback"""

from argparse import ArgumentParser, Namespace

from ..promote.rollback import Rollback
from . import flags
from .operator import TerminalOperator, carry_out


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--tier", metavar="NAME", help="the tier that was promoted last")
    parser.add_argument("--yes", action="store_true", help="don't ask")
    parser.add_argument("--force", action="store_true", help="even if the config was edited since")
    flags.add_requests(parser)
    flags.add_config(parser)
    flags.add_output(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    flags.warn_unused(args, ["seed"], "rollback plants no value")
    tier, operator = flags.chosen_tier(args, config), TerminalOperator(args)
    rollback = Rollback(config, tier, store, operator, dry_run=args.dry_run, force=args.force)
    return carry_out(args, rollback, store)
