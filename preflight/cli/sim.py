"""The commands demo and sim."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, Any

import click

import preflight

from ..config import units
from . import flags
from .parsing import command, flag, repeatable, switch

if TYPE_CHECKING:
    from .console import Console


def _size(text: str) -> int:
    try:
        return units.positive_size(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@command(
    "gate a healthy and a broken simulated serve",
    flag("--evidence-dir", "DIR", "default: a temporary one"),
    flags.VERBOSE,
    example="demo",
)
def demo(_: Console, **given: Any) -> int:
    from .console import DemoConsole

    console = DemoConsole({})
    runs = console.call(preflight.run_demo, **given)
    if runs is None:
        return console.signals.exit_code or 3
    console.out.line("Both serves were simulated. Try yours: preflight --base-url localhost:8000")
    return 0 if [run.verdict for run in runs] == ["pass", "fail"] else 1


@command(
    "run a simulated serve",
    flag("--port", "P", "0 takes a free one; default: 8000", type=int),
    flag("--host", "HOST", "default: 127.0.0.1"),
    flag("--model", "NAME", "default: sim"),
    flag("--context", "N", "default: 32768", type=_size),
    repeatable("--fault", "ID", "may be given several times"),
    switch("--list-faults", "print the faults, and stop"),
    switch("--thinks", "reason before answering, unless told not to"),
    switch("--always-thinks", "reason before answering, whatever it is told"),
    flag("--thought-tokens", "N", "make thoughts about this long, with logprobs", type=_size),
    flag("--ttft-ms", "MS", "time to the first token", type=float),
    flag("--itl-ms", "MS", "time between tokens", type=float),
    flag("--prefill-ms", "MS", "per 1,000 uncached tokens", type=float),
    flag("--slots", "N", "requests that run at once", type=_size),
    flag("--pool-tokens", "N", "tokens that the KV pool holds", type=_size),
    flag("--adapters", "N", "LoRA adapters to list beside the model", type=_size),
    example="sim --port 8000 --fault tool-markup-leak",
)
def sim(console: Console, fault: tuple[str, ...] = (), port: int = 8000, **given: Any) -> int:
    if given.get("list_faults"):
        kinds, faults = {True: "harmless", False: "fault"}, preflight.list_faults()
        console.out.table([[name, kinds[f.harmless], f.summary] for name, f in faults.items()])
        return 0
    stops = {signal.SIGINT, signal.SIGTERM}
    # Blocked before the server's thread starts, so that only sigwait receives them.
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        with preflight.simulate(*fault, port=port, **given) as url:
            print(f"A simulated serve is at {url}", flush=True)
            return 128 + signal.sigwait(stops)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
