"""How often the canary is right, on synthetic traffic: python -m benchmarks.canary_study 500"""

import sys
from collections import Counter

from tests.traffic import compared, traffic

# What both arms share, and what only the canary has.
SCENARIOS = {
    "identical arms": ({"errors": 0.002}, {}),
    "identical arms, in bursts": ({"bursts": 0.3}, {}),
    "the tail regression": ({}, {"regressed": True}),
    "a heavier mix alone": ({}, {"heavier": True}),
    "12 requests an arm": ({"count": 12}, {"regressed": True}),
}

for name, (both, own) in SCENARIOS.items():
    verdicts = Counter()
    for run in range(int(sys.argv[1])):
        arms = traffic(2 * run, **both), traffic(2 * run + 1, **both, **own)
        verdicts[compared(*arms).verdict] += 1
    print(
        f"{name}:", {each: verdicts[each] for each in ("pass", "fail", "inconclusive")}, flush=True
    )
