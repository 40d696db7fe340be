"""The flags that describe a load."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..config.fields import validate
from ..config.latency import Load
from ..config.tier import Tier
from ..errors import UsageError
from ..latency.records import Records, read_records
from . import flags


def add_load(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "the load; the tier's [latency] gives the defaults"
    ).add_argument
    add("--concurrency", metavar="C", help="streams at once; default: 4")
    add("--rate", metavar="R", help="requests a second in an open loop, in place of --concurrency")
    add("--requests", metavar="N", help="default: 80")
    add("--prompt-tokens", metavar="N", help="8k, a range 1k-32k, or a mix 1k:9,32k:1; default: 1k")
    add("--output-tokens", metavar="N", help="default: 32")
    add("--shared-prefix", metavar="SHARE", help="of each prompt, such as 0.8; default: 0")
    add("--replay", type=Path, metavar="FILE", help="send the sizes and timing of these records")
    flags.add_allow_busy(parser)


def chosen_load(args: Namespace, tier: Tier) -> tuple[Load, Records | None]:
    """The tier's load under the flags; or the flags alone, with the records to replay."""
    given = {key: value for key in Load.model_fields if (value := getattr(args, key)) is not None}
    if args.rate and args.concurrency:
        raise UsageError("give --concurrency or --rate, not both")
    if args.replay and (args.prompt_tokens or args.shared_prefix):
        raise UsageError("--replay takes its prompt sizes and cached shares from the file")
    own = {} if args.replay else tier.load.model_dump()
    if args.concurrency:
        own.pop("rate", None)
    load = validate(Load, own | given, lambda keys: "--" + keys[0].replace("_", "-"))
    return load, read_records(args.replay) if args.replay else None
