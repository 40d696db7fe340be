"""False alarms on the healthy simulator.

python -m benchmarks.healthy_seeds 200 [API [CHECKS [SIMULATOR_FLAG ...]]]
"""

import statistics
import sys
import tempfile
import time
from functools import partial

import anyio

from preflight import run_gate

from .common import cost_of, simulator

api = sys.argv[2] if sys.argv[2:] else "chat"
checks = sys.argv[3] if sys.argv[3:] else "all"
with simulator(*sys.argv[4:]) as url:
    print("as a command:", cost_of("--base-url", url, "--api", api, "--checks", checks))
    seconds, passed = [], 0
    for seed in range(int(sys.argv[1])):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            gate = partial(run_gate, base_url=url, api=api, checks=checks, evidence_dir=folder)
            run = anyio.run(partial(gate, seed=seed))
        seconds.append(time.perf_counter() - began)
        passed += run.passed
        for finding in run.findings():
            print(f"seed {seed}: {finding.code}: {finding.message}", flush=True)
print(f"{passed} of {len(seconds)} passed")
print(f"median {statistics.median(seconds):.1f} s, slowest {max(seconds):.1f} s")
