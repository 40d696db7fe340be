"""Large record files and a long history: python -m benchmarks.large_inputs"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path

import orjson

from preflight.evidence.nightly import Night
from preflight.evidence.store import Store, encode, read
from tests.traffic import traffic

from .common import cost_of, median_cost, simulator

FIELDS = ("start", "ttft_ms", "itl_ms", "prompt_tokens", "cached_tokens", "output_tokens")


def write_arm(folder, name, seed, count):
    records = traffic(seed, count)
    columns = [getattr(records, field).round(3) for field in FIELDS[:3]]
    columns += [getattr(records, field).astype(int) for field in FIELDS[3:]]
    with (
        (folder / f"{name}.jsonl").open("wb") as lines,
        (folder / f"{name}.csv").open("w") as table,
    ):
        print(*FIELDS, "status", sep=",", file=table)
        for row in zip(*(column.tolist() for column in columns), strict=True):
            lines.write(orjson.dumps(dict(zip(FIELDS, row, strict=True), status="ok")) + b"\n")
            table.write(f"{','.join(map(str, row))},ok\n")


def compare_records(folder, count=2_000_000):
    # In a process of its own: a child's peak memory starts at its parent's.
    with ProcessPoolExecutor(1) as pool:
        for seed, name in enumerate(("control", "canary")):
            pool.submit(write_arm, folder, name, seed, count).result()
    for suffix in ("csv", "jsonl"):
        arms = ["--control", folder / f"control.{suffix}", "--canary", folder / f"canary.{suffix}"]
        cost = cost_of("canary", *arms)
        print(f"{count:,} records an arm as {suffix}: exit {cost.exit}, {cost}")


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
