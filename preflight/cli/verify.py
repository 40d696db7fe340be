"""preflight verify"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..gate.plan import make_plan
from ..promote.verify import verify
from ..report.promotion import show_verification
from . import flags
from .outcome import deliver, dry_run, result_of


def configure(parser: ArgumentParser) -> None:
    flags.add_serve(parser)
    parser.add_argument("--evidence", type=Path, metavar="FILE", help="default: the tier's newest")
    flags.add_evidence_terms(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    flags.warn_unused(args, ["seed"], "verify plants no value")
    plan = make_plan(config, flags.chosen_tier(args, config))
    if args.dry_run:
        return dry_run(
            args, f"would read {store.root / plan.tier.name}, and greet {plan.tier.base_url}"
        )
    result = result_of(
        lambda: verify(plan, store, args.max_age, args.allow_simulated, args.evidence)
    )
    return deliver(args, result, show_verification)
