"""How often a soak of two minutes names each fault of churn, and passes a healthy simulator.

python -m benchmarks.soak RUNS [AT_ONCE [NAME ...]]

A NAME is a fault, `healthy`, or `gate`, which runs `--checks all` once against each fault. The
soaks share one process with their simulators, and end early once they have shown a fault.
"""

import re
import sys
import time
from collections import defaultdict
from tempfile import TemporaryDirectory

import anyio

from preflight import run_gate, run_soak, simulate
from preflight.send.tasks import gather
from tests.soak.causes import CAUSES

SERVE = {"ttft_ms": 150, "itl_ms": 15, "prefill_ms": 100, "pool_tokens": 40_000, "adapters": 2}
# Otherwise the long answers take most of the CPU.
CHEAP_STREAMS = {"events_a_write": 32}


async def soak(name, seed, outcomes):
    faults = [name] * (name != "healthy")
    with simulate(*faults, **SERVE, **CHEAP_STREAMS) as url, TemporaryDirectory() as folder:
        where = {"base_url": url, "model": "sim", "evidence_dir": folder}
        result = await run_soak(**where, duration="2m", fail_fast=True, seed=seed)
    if faults:
        code, cause = CAUSES[name]
        named = [" ".join(fault.conditions) for fault in result.faults if fault.code == code]
        is_right = any(re.search(cause, conditions) for conditions in named)
    else:
        is_right = result.passed and not result.findings
    outcomes[name].append(is_right)
    told = "" if is_right else [(found.code, found.message[:260]) for found in result.findings]
    print(f"{name} {seed}: {is_right}, {result.replies} in {result.seconds} s {told}", flush=True)


async def gate(name):
    with simulate(name, **SERVE) as url, TemporaryDirectory() as folder:
        where = {"base_url": url, "model": "sim", "evidence_dir": folder}
        run = await run_gate(**where, checks="all", seed=1)
    print(f"--checks all on {name}: {run.verdict} {[f.code for f in run.findings()]}", flush=True)


async def main(runs, at_once="8", *names):
    names, outcomes = names or ["gate", *CAUSES, "healthy"], defaultdict(list)
    soaked = [name for name in names if name != "gate"]
    if "gate" in names:
        await gather(map(gate, CAUSES), int(at_once))
    work = (soak(name, seed, outcomes) for seed in range(int(runs)) for name in soaked)
    await gather(work, int(at_once))
    for name, results in outcomes.items():
        print(f"{name}: {sum(results)} of {len(results)}")
    print(f"{time.process_time():.0f} s of CPU")


anyio.run(main, *sys.argv[1:], backend_options={"use_uvloop": True})
