"""Simulated nights with real timing, and their report: python -m benchmarks.nights NEW_FOLDER

Every night's speed is drawn with 5% noise. Nothing else changes for 30 nights.
With `--rates SERVES` in place of the folder, it counts the alarms on seeded latencies instead.
"""

import contextlib
import io
import json
import random
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from unittest import mock

import anyio
import numpy as np

from preflight import Tier
from preflight.cli import main
from preflight.evidence import document
from preflight.evidence.history import History
from preflight.evidence.latency import Record
from preflight.evidence.nightly import Night
from preflight.evidence.store import Store
from preflight.nightly.latency import LatencyWatch, Measured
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


async def alarms(speeds, noise, seed):
    """Return whether each night after the first three raised the latency alarm."""
    rng, history, raised = np.random.default_rng(seed), History("fast"), []
    tier = Tier(base_url="unused")
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        for number, speed in enumerate(speeds):
            medians = np.array([200, 20]) * speed * rng.lognormal(0, noise)

            async def take(medians=medians):
                times = enumerate(rng.lognormal(0, 0.15, (80, 2)) * medians)
                rows = [Record(start=i, status="ok", ttft_ms=t, itl_ms=g) for i, (t, g) in times]
                return Measured(rows, 80)

            night = Night(tier="fast", base_url="unused", run_id=f"{number:03}")
            store.folder(night).mkdir(parents=True)
            baseline = history.nights[0] if history.nights else None
            await LatencyWatch(tier, night, baseline, history, store).run(take)
            night.verdict = "fail" if night.findings else "pass"
            history.nights.append(night)
            raised.append(bool(night.findings))
    return raised[3:]


def count_alarms(serves):
    def simulated(speeds, noise):
        return np.array([anyio.run(alarms, speeds, noise, seed) for seed in range(serves)])

    for noise in (0.05, 0.1, 0.2):
        raised = simulated([1] * 18, noise)
        print(f"no change, {noise:.0%} noise: {raised.sum()} alarms in {raised.size} nights")
    for second, slower in ((1, 1.5), (1.3, 1.5), (1.6, 1.5), (1.6, 4.4), (3, 4.4)):
        caught = simulated([1, second, 1, slower, slower, slower], 0.05).cumsum(axis=1) > 0
        counts = ", ".join(map(str, caught.sum(axis=0)))
        print(f"night 2 at {second}x, then {slower}x: {counts} of {serves} by slow night 1, 2, 3")


def timed_nights(folder):
    with simulate(serve := SimSettings()) as url:
        folder.mkdir()
        path = folder / "preflight.toml"
        path.write_text(f'[tiers.fast]\nbase_url = "{url}"\n{TIER}')
        run_nights(path, serve)
        main(["report", "--config", str(path), "--html", str(path.with_name("report.html"))])


if sys.argv[1] == "--rates":
    count_alarms(int(sys.argv[2]))
else:
    timed_nights(Path(sys.argv[1]))
