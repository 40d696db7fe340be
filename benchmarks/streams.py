"""How true the timings are as streams grow: python -m benchmarks.streams 64,256 [AIPERF]

AIPERF is the path of that tool's command, which is then run on the same server and load.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from .common import cost_of, serving

TRUTH = {"ttft_p50": 200, "ttft_p95": 200, "itl_p50": 20}
ROUNDS, PROMPT, OUTPUT = 3, 256, 128


def ours(url, streams):
    load = ["--concurrency", streams, "--requests", max(80, ROUNDS * streams)]
    load += ["--prompt-tokens", PROMPT, "--output-tokens", OUTPUT]
    result = json.loads(cost_of("bench", "--base-url", url, *load, "--json").out)
    values = {each["name"]: each["value"] for each in result["metrics"]}
    return [values[name] for name in TRUTH], [each["code"] for each in result["findings"]]


def aiperf(url, streams):
    with tempfile.TemporaryDirectory() as folder:
        flags = f"""profile --model metronome --url {url} --endpoint-type chat --streaming
            --concurrency {streams} --request-count {max(80, ROUNDS * streams)} --isl {PROMPT}
            --osl {OUTPUT} --concurrency-ramp-duration {streams * 0.004} --use-server-token-count
            --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --ui-type none --no-gpu-telemetry
            --no-server-metrics --artifact-dir {folder}"""
        subprocess.run([sys.argv[2], *flags.split()], check=True, capture_output=True)
        result = json.loads(Path(folder, "profile_export_aiperf.json").read_text())
    ttft = result["time_to_first_token"]
    return [ttft["p50"], ttft["p95"], result["inter_token_latency"]["p50"]], []


with serving(sys.executable, "-m", "benchmarks.metronome") as address:
    for count in map(int, sys.argv[1].split(",")):
        for name, tool in [("preflight", ours), ("aiperf", aiperf)][: len(sys.argv) - 1]:
            seen, notes = tool(address, count)
            holds = all(abs(a / b - 1) <= 0.05 for a, b in zip(seen, TRUTH.values(), strict=True))
            figures = ", ".join(
                f"{key} {value:.1f}" for key, value in zip(TRUTH, seen, strict=True)
            )
            print(
                f"{count} streams, {name}: {figures}: {'within' if holds else 'off by over'} 5%",
                *notes,
                flush=True,
            )
