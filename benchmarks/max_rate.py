"""`bench --max-rate` on simulators whose limits are known, and guidellm's search beside it.

python -m benchmarks.max_rate [GUIDELLM TOKENIZER_FOLDER]
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tests.queues import searched_limit, true_limit

from .common import cost_of, simulator

SLOTS, TTFT_MS, ITL_MS, TOKENS = 4, 45, 5, 32
SERVICE_S = (TTFT_MS + ITL_MS * (TOKENS - 1)) / 1000
SERVE = ("--slots", SLOTS, "--ttft-ms", TTFT_MS, "--itl-ms", ITL_MS)


def requests_served(url):
    page = httpx.get(url.replace("/v1", "/metrics")).text
    return float(re.search(r"time_to_first_token_seconds_count\S* (\S+)", page)[1])


def ours(limit_ms):
    with simulator(*SERVE) as url, tempfile.TemporaryDirectory() as folder:
        latency = f"latency = {{ prompt_tokens = 256, ttft_p95_ms = {limit_ms} }}"
        Path(folder, "preflight.toml").write_text(f'[tiers.a]\nbase_url = "{url}"\n{latency}')
        cost = cost_of("bench", "--max-rate", "--json", "--seed", 1, folder=folder)
        result, known = (
            json.loads(cost.out),
            true_limit(SLOTS, SERVICE_S, (limit_ms - TTFT_MS) / 1000),
        )
        print(
            f"ttft_p95 of {limit_ms} ms: {result['max_rate']} a second, limited by "
            f"{result['limited_by']}, of a true {known:.1f}; "
            f"{requests_served(url):,.0f} requests, {cost}"
        )


def guidellm(program, tokenizer, limit_ms):
    with simulator(*SERVE) as url, tempfile.TemporaryDirectory() as folder:
        options = {
            "backend": {"kind": "openai_http", "target": url.removesuffix("/v1")},
            "profile": {"kind": "goodput"},
            "metrics": {"kind": "generative", "slo": {"ttft_ms": limit_ms}},
            "constraint": {"kind": "max_requests", "count": 400},
            "data": {"kind": "synthetic_text", "prompt_tokens": 256, "output_tokens": TOKENS},
            "tokenizer": {"kind": "huggingface_auto", "model": tokenizer},
        }
        flags = [word for key, value in options.items() for word in (f"--{key}", json.dumps(value))]
        began = time.perf_counter()
        subprocess.run(
            [program, "run", *flags], cwd=folder, env={}, capture_output=True, check=True
        )
        print(
            f"guidellm: {requests_served(url):,.0f} requests, {time.perf_counter() - began:.0f} s"
        )
        for probe in json.loads(Path(folder, "benchmarks.json").read_text())["benchmarks"]:
            metrics, streams = probe["metrics"], probe["config"]["strategy"]["streams"]
            rate = metrics["requests_per_second"]["successful"]["mean"]
            ttft = metrics["time_to_first_token_ms"]["successful"]["percentiles"]["p95"]
            print(f"  {streams} streams: {rate:.1f} a second, with a ttft_p95 of {ttft:.0f} ms")


def modelled():
    queues = [(1, 3), (4, 0.5), (4, 2), (8, 1), (32, 0.5), (4, 100)]
    errors = []
    for slots, wait in queues:
        known = true_limit(slots, 1, wait)
        errors += [abs(searched_limit(slots, 1, wait, seed) / known - 1) for seed in range(20)]
    within = sum(error <= 0.1 for error in errors)
    print(f"modelled queues: {within} of {len(errors)} within 10%, the worst {max(errors):.0%} off")


if __name__ == "__main__":
    ours(250)
    if sys.argv[1:]:
        guidellm(*sys.argv[1:], 250)
    ours(10_000)
    modelled()
