"""preflight promote"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..gate.plan import make_plan
from ..promote.promotion import Promotion, Terms
from . import flags
from .operator import TerminalOperator, carry_out


def configure(parser: ArgumentParser) -> None:
    flags.add_serve(parser)
    parser.add_argument(
        "--candidate", type=Path, required=True, metavar="FILE", help="the router's new config"
    )
    parser.add_argument("--yes", action="store_true", help="don't ask")
    flags.add_evidence_terms(parser)
    flags.add_used_mib(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    plan = make_plan(config, flags.chosen_tier(args, config))
    reported = flags.used_mib(args, config)
    terms = Terms(args.candidate, args.max_age, args.allow_simulated, args.dry_run, reported)
    return carry_out(args, Promotion(plan, store, TerminalOperator(args), terms), store)
