"""preflight sim"""

import signal
from argparse import ArgumentParser, Namespace

from ..report.terminal import Terminal
from ..sim.faults import FAULTS
from ..sim.server import simulate
from ..sim.settings import SimSettings
from . import flags


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, default=8000, metavar="P", help="0 takes a free one; default: 8000")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1")
    add("--model", default="sim", help="default: sim")
    add("--context", type=flags.size, default=32768, metavar="N", help="default: 32768")
    add("--fault", action="append", default=[], metavar="ID", help="may be given several times")
    add("--list-faults", action="store_true", help="print the faults, and stop")
    add("--thinks", action="store_true", help="reason before answering, unless told not to")
    add("--ttft-ms", type=float, default=0, metavar="MS", help="time to the first token")
    add("--itl-ms", type=float, default=0, metavar="MS", help="time between tokens")
    add("--prefill-ms", type=float, default=0, metavar="MS", help="per 1,000 uncached tokens")
    add("--slots", type=flags.size, metavar="N", help="requests that run at once")
    add("--pool-tokens", type=flags.size, metavar="N", help="tokens that the KV pool holds")


def main(args: Namespace) -> int:
    if args.list_faults:
        kinds = {True: "harmless", False: "fault"}
        Terminal().table([[name, kinds[f.harmless], f.summary] for name, f in FAULTS.items()])
        return 0
    given = {key: value for key, value in vars(args).items() if hasattr(SimSettings, key)}
    stops = {signal.SIGINT, signal.SIGTERM}
    # Blocked before the server's thread starts, so that only sigwait receives them.
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        with simulate(SimSettings(faults=tuple(args.fault), **given), args.port, args.host) as url:
            print(f"A simulated serve is at {url}", flush=True)
            return 128 + signal.sigwait(stops)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
