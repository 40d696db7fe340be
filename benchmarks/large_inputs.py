"""Large record files and a long history: python -m benchmarks.large_inputs"""

import tempfile
from datetime import timedelta
from pathlib import Path

import orjson

from preflight.evidence.nightly import Night
from preflight.evidence.store import Store, encode, read
from tests.traffic import traffic

from .common import cost_of, median_cost, simulator

FIELDS = ("start", "ttft_ms", "itl_ms", "prompt_tokens", "cached_tokens", "output_tokens")


def compare_records(folder, count=300_000):
    for seed, name in enumerate(("control", "canary")):
        records = traffic(seed, count)
        with (folder / name).open("wb") as file:
            for row in zip(*(getattr(records, field) for field in FIELDS), strict=True):
                named = dict(zip(FIELDS, map(float, row), strict=True))
                file.write(orjson.dumps(named | {"status": "ok"}) + b"\n")
    cost = cost_of("canary", "--control", folder / "control", "--canary", folder / "canary")
    print(f"{count:,} records an arm: exit {cost.exit}, {cost}")


def report_a_year(folder):
    """The fourth of four simulated nights, which has a latency comparison, is copied."""
    with simulator("--ttft-ms", 250) as url:
        tier = (
            f'[tiers.fast]\nbase_url = "{url}"\nlatency = {{ concurrency = 10, output_tokens = 4 }}'
        )
        (folder / "preflight.toml").write_text(tier)
        for _ in range(4):
            cost_of("nightly", folder=folder)
    night, store = read(Night, folder / "evidence/fast/nightly.json"), Store(folder / "year")
    assert night.latency_ratios, night.latency_note
    for tier in range(10):
        for age in range(365):
            started = night.started_at - timedelta(days=age)
            run_id = f"{started:%Y%m%dT%H%M%S.%fZ}-0000"
            copy = night.model_copy(
                update={"tier": f"t{tier}", "started_at": started, "run_id": run_id}
            )
            store.folder(copy).mkdir(parents=True)
            store.path(copy).write_bytes(encode(copy))
    cost = median_cost("report", "--evidence-dir", store.root, "--html", folder / "r.html", runs=3)
    print(f"a year of ten tiers: {cost}; {(folder / 'r.html').stat().st_size / 1e6:.1f} MB of HTML")


with tempfile.TemporaryDirectory() as scratch:
    compare_records(Path(scratch))
    report_a_year(Path(scratch))
