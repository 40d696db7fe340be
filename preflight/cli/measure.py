"""The commands bench, canary, pool and capacity."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import preflight

from . import flags
from .flags import with_variables
from .parsing import command, flag, switch

if TYPE_CHECKING:
    from .console import Console


_OF_THE_LOAD = "The tier's [latency] gives the defaults of the load."
_FIGURES = [
    flag("--log", "FILE", "a boot log of vLLM, SGLang or llama.cpp"),
    flag("--pool-tokens", "N", "what the KV memory holds"),
    flag("--slots", "N", "requests that may run at once"),
    flag("--context", "N", "the deployed window of one request"),
    flag("--model-context", "N", "the window it was trained for"),
    flag("--kv-gib", "G", "KV memory on one card"),
    flag("--cards", "N", "the number of GPUs; for display only"),
    flag("--host-tokens", "N", "tokens in a host cache; for display only"),
]


@command(
    "measure latency and throughput under a load",
    flags.tier(),
    *flags.LOAD,
    *flags.SERVE,
    flag("--api", "API", "default: the tier's first, or what the serve speaks"),
    flags.ALLOW_BUSY,
    flag("--records", "FILE", "write each request's timing, as .jsonl or .csv"),
    example="bench --tier fast --concurrency 16 --prompt-tokens 1k-8k",
    epilog=_OF_THE_LOAD,
)
def bench(console: Console, **given: Any) -> int:
    return console.run(preflight.run_bench, **with_variables(given))


@command(
    "judge a canary's latency against a control's",
    flag(
        "--control",
        "X",
        "a tier or a URL, a records file, or with --prometheus a label selector",
        required=True,
    ),
    flag("--canary", "Y", "the other arm, given in the same way", required=True),
    flag("--max-ratio", "R", "the slow-down to allow; default: 1.25"),
    flag("--max-error-rise", "SHARE", "the rise in errors to allow; default: 0.01"),
    flag("--skip-warmup", "T", "leave out each arm's start"),
    flag("--prometheus", "URL", "a server that scrapes both arms"),
    flag("--window", "T", "the period to read from Prometheus; default: 1h"),
    flags.tier("the tier that files or selectors are about, for promote"),
    flags.ALLOW_BUSY,
    *flags.LOAD,
    *flags.JOB,
    example="canary --control fast --canary next --requests 400",
    epilog=_OF_THE_LOAD,
)
def canary(console: Console, **given: Any) -> int:
    return console.run(preflight.run_canary, **given)


@command(
    "calculate how many sessions the KV pool holds",
    flags.tier(),
    *flags.SERVE,
    *_FIGURES,
    flag("--depths", "N,N", "the session lengths to calculate for"),
    example="pool --log boot.log --depths 64k,256k",
    epilog="Flags override the log, and the log overrides the serve.",
)
def pool(console: Console, **given: Any) -> int:
    # A variable must not mix some serve's figures into a sum on paper.
    if not any(figure.name in given for figure in _FIGURES):
        given = with_variables(given)
    return console.run(preflight.run_pool, **given)


@command(
    "measure how many long sessions a serve holds at once",
    flags.tier(),
    *flags.SERVE,
    flag("--depths", "N,N", "the session lengths to try, in tokens", required=True),
    flag("--concurrency", "C,C", "sessions at once", required=True),
    switch("--resume", "continue the newest run"),
    flags.ALLOW_BUSY,
    example="capacity --tier fast --depths 8k,128k --concurrency 1,2,6",
)
def capacity(console: Console, **given: Any) -> int:
    return console.run(preflight.run_capacity, **with_variables(given))


@command(
    "find faults that come and go, under cancels, eviction and load",
    flags.tier(),
    *flags.SERVE,
    flag("--api", "API", "default: the tier's first, or what the serve speaks"),
    flag("--duration", "T", "how long to soak; default: 10m"),
    flag("--pool-tokens", "N", "what the KV cache holds; default: what the serve reports"),
    switch("--fail-fast", "stop as soon as a fault is shown"),
    flags.ALLOW_BUSY,
    example="soak --tier fast --duration 20m",
)
def soak(console: Console, **given: Any) -> int:
    return console.run(preflight.run_soak, **with_variables(given))
