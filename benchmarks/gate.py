"""What the gate costs: python -m benchmarks.gate"""

import json

from .common import median_cost, simulator

print("--help:", median_cost("--help"))
with simulator() as url:
    print("the default gate:", median_cost("--base-url", url))

with simulator("--ttft-ms", 1500) as url:
    cost = median_cost("--base-url", url, "--json")
    spans = [each["timings"] for each in json.loads(cost.out)["observations"]]
    most = max(sum(s["start_s"] <= at["start_s"] < s["end_s"] for s in spans) for at in spans)
    print(f"with a TTFT of 1.5 s: {cost}; {most} of {len(spans)} requests in flight at once")

with simulator("--context", "1m") as url:
    for tokens in (100_000, 1_000_000):
        cost = median_cost("--base-url", url, "--checks", "needle", "--needle-ctx", tokens, runs=3)
        print(f"a needle of {tokens:,}: {cost}")
