"""preflight pool"""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from ..capacity.pool import live_memory, memory_in_log, overlaid, work_out
from ..config.tier import BARE_TIER
from ..evidence.capacity import Pool
from ..wire.engines.base import Memory
from . import flags
from .outcome import deliver, dry_run, result_of


def configure(parser: ArgumentParser) -> None:
    flags.add_serve(parser)
    add = parser.add_argument_group(
        "figures; flags beat the log, which beats the serve"
    ).add_argument
    add("--log", type=Path, metavar="FILE", help="a boot log of vLLM, SGLang or llama.cpp")
    add("--pool-tokens", type=flags.size, metavar="N", help="what the KV memory holds")
    add("--slots", type=flags.size, metavar="N", help="requests that may run at once")
    add("--context", type=flags.size, metavar="N", help="the deployed window of one request")
    add("--model-context", type=flags.size, metavar="N", help="the window it was trained for")
    add("--kv-gib", type=flags.positive, metavar="G", help="KV memory on one card")
    add("--cards", type=flags.size, metavar="N", help="shown, and never divided by")
    add("--host-tokens", type=flags.size, metavar="N", help="shown, and never counted as live")
    add("--depths", type=flags.sizes, default=[], metavar="N,N", help="to project sessions for")


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    given = Memory(**{field.name: getattr(args, field.name, None) for field in fields(Memory)})
    told = [memory_in_log(args.log)] if args.log else []
    pool = Pool(tier=BARE_TIER)
    on_paper = args.log or args.pool_tokens
    if args.tier or args.base_url or not (on_paper or given != Memory()):
        tier = flags.chosen_tier(args, config)
        pool.tier = tier.name
        if args.dry_run:
            return dry_run(args, f"would read the KV pool of {tier.base_url}, and send no prompt.")
        told.insert(0, result_of(lambda: live_memory(tier, pool, store)))
    else:
        keys = ["model", "api_key_env", "timeout", "dry_run"]
        flags.warn_unused(args, keys, "no serve is asked without --tier or --base-url")
    flags.warn_unused(args, ["seed", "deadline"], "pool sends no prompt")
    engine = next((name for name, _ in told if name), None)
    work_out(pool, overlaid(*(memory for _, memory in told), given), args.depths, engine)
    if pool.tier == BARE_TIER:
        return deliver(args, pool)
    store.begin(pool)
    return deliver(args, pool, store=store)
