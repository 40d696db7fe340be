"""Drift on real servers: python -m benchmarks.real_drift FOLDER SAMPLES CONTROL VARIANT...

Each name is one of tests/live/variants.py. The control's eval is kept in FOLDER, and used again.
"""

import sys
from functools import partial
from pathlib import Path

import anyio

from preflight import run_compare, run_eval
from preflight.evidence.store import encode
from tests.live.variants import CHANGES, HARMLESS, ON_TORCH

SERVERS = HARMLESS | CHANGES | ON_TORCH
folder, samples, control, *variants = sys.argv[1:]
options = {"suites": "drift", "samples": samples, "evidence_dir": folder}

if not (before := Path(folder, f"{control}.json")).exists():
    with SERVERS[control]() as url:
        before.write_bytes(encode(anyio.run(partial(run_eval, base_url=url, **options))))
for name in variants:
    with SERVERS[name]() as url:
        result = anyio.run(partial(run_compare, before, url, expect="same", **options))
    seconds = (result.finished_at - result.started_at).total_seconds()
    print(f"{name}: {result.verdict} in {seconds:.0f} s; {result.drift.detail}", flush=True)
