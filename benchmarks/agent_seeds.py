"""The check `agent` on many seeds: each simulated fault's first cause, and false alarms.

python -m benchmarks.agent_seeds 20
"""

import sys
import tempfile
from functools import partial

import anyio

from preflight import run_gate
from preflight.sim.server import simulate
from preflight.sim.settings import SimSettings
from tests.agents.test_sessions import FAILS

APIS = ("chat", "responses", "messages")
seeds = range(int(sys.argv[1]))


def gate(url, seed, **settings):
    with tempfile.TemporaryDirectory() as folder:
        where = {"base_url": url, "evidence_dir": folder}
        return anyio.run(partial(run_gate, checks="agent", seed=seed, **where, **settings))


for fault, (client, code, words) in FAILS.items():
    with simulate(SimSettings(faults=(fault,))) as url:
        runs = [gate(url, seed, clients=[client], needle_ctx=1024) for seed in seeds]
    firsts = [cause.finding for run in runs for cause in run.causes[:1]]
    right = sum(found.code == code and words in found.message for found in firsts)
    print(f"{fault}: {code} first on {right} of {len(runs)} seeds", flush=True)
for thinks in (False, True):
    with simulate(SimSettings(always_thinks=thinks)) as url:
        runs = [gate(url, seed, api=APIS[seed % len(APIS)]) for seed in seeds]
    clean = sum(run.passed and not list(run.findings()) for run in runs)
    print(f"healthy, always_thinks={thinks}: no finding on {clean} of {len(runs)}", flush=True)
