"""preflight canary"""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from ..config import units
from ..config.endpoint import Endpoint
from ..config.fields import validate
from ..config.file import Config
from ..config.latency import Load
from ..config.secrets import without_secrets
from ..config.tier import BARE_TIER, Tier
from ..errors import UsageError, suggest
from ..evidence.document import verdict_of
from ..evidence.latency import Arm, Canary
from ..evidence.store import Store
from ..latency.canary.attribution import attribute
from ..latency.canary.compare import compare, note_confounds
from ..latency.canary.histograms import compare_histograms
from ..latency.canary.live import LiveCanary
from ..latency.job import on_record
from ..latency.records import read_records
from ..latency.workload import drawn, replayed
from ..prompts.plant import seed_of
from ..report.progress import progress
from ..wire.client import Client
from ..wire.prometheus import Prometheus, matchers
from . import flags, load_flags
from .outcome import deliver, dry_run, run_until_signal

_PROMETHEUS_DEADLINE_S = 600


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    arm = "a tier or a URL, a records file, or with --prometheus a label selector"
    add("--control", required=True, metavar="X", help=arm)
    add("--canary", required=True, metavar="Y", help="the same kind of thing")
    add("--max-ratio", metavar="R", help="the slow-down to allow; default: 1.25")
    add("--max-error-rise", metavar="SHARE", help="the rise in errors to allow; default: 0.01")
    add(
        "--skip-warmup",
        type=flags.duration,
        default=0,
        metavar="T",
        help="leave out each arm's start",
    )
    add("--prometheus", metavar="URL", help="a server that scrapes both arms")
    add(
        "--window",
        type=flags.duration,
        default="1h",
        metavar="T",
        help="of Prometheus; default: 1h",
    )
    add("--tier", metavar="NAME", help="the tier that files or selectors are about, for promote")
    flags.add_requests(parser)
    flags.add_config(parser)
    flags.add_output(parser)
    load_flags.add_load(parser)


def main(args: Namespace) -> int:
    config, store = flags.open_config(args)
    is_live = [
        each in config.sections.tiers or "://" in each for each in (args.control, args.canary)
    ]
    if not args.prometheus:
        flags.warn_unused(args, ["window"], "it is for --prometheus")
    if all(is_live) and not args.prometheus:
        return _live(args, config, store)
    unused = [
        "timeout",
        "seed",
        "allow_busy",
        *([] if args.prometheus else ["api_key_env", "deadline"]),
    ]
    flags.warn_unused(args, unused, "no serve is asked")
    for key in (*Load.model_fields, "replay"):
        if getattr(args, key) is not None:
            raise UsageError(f"--{key.replace('_', '-')} is for two live tiers")
    if args.prometheus:
        return _from_prometheus(args, _result_about_a_tier(args, config, "prometheus"), store)
    for given, live in zip((args.control, args.canary), is_live, strict=True):
        if not live and not Path(given).exists():
            raise UsageError(
                f"{given} is no file and no tier; {suggest(given, config.sections.tiers)}"
            )
    if any(is_live):
        raise UsageError("--control and --canary must both be tiers, or both be files")
    return _from_files(args, _result_about_a_tier(args, config, "records"), store)


def _result(args: Namespace, tier: Tier, source: str) -> Canary:
    arms = {name: Arm(source=getattr(args, name)) for name in ("control", "canary")}
    limits = tier.model_dump(include={"max_ratio", "max_error_rise", "max_error_rate"})
    return Canary.model_validate({"tier": tier.name, "source": source, **limits, **arms})


def _result_about_a_tier(args: Namespace, config: Config, source: str) -> Canary:
    # Without --tier there is no serve, but --max-ratio and [defaults] are still tier keys.
    nowhere = {} if args.tier else {"base_url": "unused"}
    tier = config.tier(args.tier, flags.tier_flags(args) | nowhere)
    result = _result(args, tier, source)
    result.canary.settings = without_secrets(tier.settings) if args.tier else None
    return result


def _live(args: Namespace, config: Config, store: Store) -> int:
    control, canary = (
        config.tier(None, flags.tier_flags(args) | {"base_url": each})
        if "://" in each
        else config.tier(each, flags.tier_flags(args))
        for each in (args.control, args.canary)
    )
    if args.tier not in (None, canary.name):
        raise UsageError("--tier is for files and selectors; a live result is about --canary")
    result = _result(args, canary, "live")
    result.seed = seed = seed_of(canary)
    load, replay = load_flags.chosen_load(args, canary)
    workload = replayed(replay, load) if replay else drawn(load, seed)
    if args.dry_run:
        return dry_run(
            args, f"would send each of {control.base_url} and {canary.base_url} {workload}."
        )
    if BARE_TIER not in (control.name, canary.name):
        attribute(result, control, canary, config.sections.rules)
    live = LiveCanary(result, control, canary, workload)
    with progress(live.describe) as step:
        step(f"each arm gets {workload}")
        work = partial(live.run, store, allow_busy=args.allow_busy, skip_warmup=args.skip_warmup)
        signalled = run_until_signal(work)
    return deliver(args, result, store=store, signalled=signalled)


def _from_files(args: Namespace, result: Canary, store: Store) -> int:
    control, canary = (read_records(Path(each)) for each in (args.control, args.canary))
    if control.errors == len(control):
        raise UsageError(f"{args.control}: no record has the status ok")
    for name, records in ((args.control, control), (args.canary, canary)):
        if args.skip_warmup and not records.has_starts:
            raise UsageError(f"--skip-warmup: {name}: {records.why_no_starts}")
    control, canary = control.after(args.skip_warmup), canary.after(args.skip_warmup)
    if args.dry_run:
        return dry_run(args, f"would compare {len(control):,} records with {len(canary):,}.")
    store.begin(result)
    compare(result, control, canary)
    note_confounds(result, control, canary)
    result.finish(verdict_of(result.findings))
    store.save(result)
    return deliver(args, result, store=store)


def _from_prometheus(args: Namespace, result: Canary, store: Store) -> int:
    given = {"base_url": args.prometheus, "api_key_env": args.api_key_env}
    endpoint = validate(Endpoint, given, lambda keys: "--prometheus")
    url, selectors = (
        units.http_url(args.prometheus),
        [matchers(args.control), matchers(args.canary)],
    )
    if args.dry_run:
        return dry_run(args, f"would read {' and '.join(selectors)} from {url}.")

    deadline = flags.duration(args.deadline) if args.deadline else _PROMETHEUS_DEADLINE_S

    async def work() -> None:
        with on_record(result, store, deadline, endpoint.given):
            server = Prometheus(Client(endpoint), url, args.window)
            await compare_histograms(result, server, args.skip_warmup)

    signalled = run_until_signal(work)
    return deliver(args, result, store=store, signalled=signalled)
