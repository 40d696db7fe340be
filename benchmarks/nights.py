"""Simulated nights with real timing, and their report: python -m benchmarks.nights NEW_FOLDER

Every night's speed is drawn with 5% noise. Nothing else changes for 30 nights.
"""

import contextlib
import io
import json
import random
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

from preflight.cli import main
from preflight.evidence import document
from preflight.sim.server import simulate
from preflight.sim.settings import SimSettings

TEMPLATE, SLOWER, FAULT, LAST = 31, 33, 35, 36
TIER = """needle_ctx = "2k"
tool_batch = 4
shared_prefix_tokens = 300
latency = { concurrency = 8, prompt_tokens = 200, output_tokens = 8 }
"""


def run_nights(config, settings):
    rng, clock = random.Random(1), document.datetime
    for night in range(1, LAST + 1):
        speed = rng.lognormvariate(0, 0.05) * (1.5 if night >= SLOWER else 1)
        settings.ttft_ms, settings.itl_ms = 200 * speed, 15 * speed
        settings.faults = ("template-changed",) * (night >= TEMPLATE) + ("schema-ignored",) * (
            night >= FAULT
        )
        with (
            mock.patch.object(document, "datetime") as dated,
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            dated.now = lambda zone, days=LAST - night: clock.now(zone) - timedelta(days=days)
            code = main(["nightly", "--config", str(config), "--json"])
        [result] = json.loads(out.getvalue())["tiers"]
        new = [
            each["subject"]
            for each in result["changes"]
            if each["since_run_id"] == result["run_id"]
        ]
        print(f"night {night}: exit {code}", *new, result["latency_note"], sep="; ", flush=True)


with simulate(serve := SimSettings()) as url:
    Path(sys.argv[1]).mkdir()
    path = Path(sys.argv[1], "preflight.toml")
    path.write_text(f'[tiers.fast]\nbase_url = "{url}"\n{TIER}')
    run_nights(path, serve)
    main(["report", "--config", str(path), "--html", str(path.with_name("report.html"))])
