"""How often `compare` is right, on seeded answers: python -m benchmarks.eval_study 1000"""

import sys
from collections import Counter
from itertools import count
from statistics import fmean

from tests.evals.study import Serves, judged

RUNS = int(sys.argv[1])
SCENARIOS = {
    "equal, 5% unstable": Serves(),
    "equal, 20% unstable": Serves(unstable=0.2),
    "a 10-point drop": Serves(drop=0.1),
    "a 10-point drop, as the candidate's errors": Serves(drop=0.1, as_errors=True),
    "a 10-point drop, behind the control's errors": Serves(drop=0.1, masked=True),
    "a 30-point drop": Serves(drop=0.3),
}


def tell(name, samples=None):
    runs = [judged(SCENARIOS[name], seed, samples) for seed in range(RUNS)]
    verdicts = Counter(verdict for verdict, _ in runs)
    counts = {each: verdicts[each] for each in ("pass", "inconclusive", "fail")}
    print(f"  {name}: {counts}, {2 * fmean(used for _, used in runs):.0f} requests", flush=True)
    return verdicts


def is_as_good(samples, name, verdict):
    right = sum(judged(SCENARIOS[name], seed, samples)[0] == verdict for seed in range(RUNS))
    return right >= sequential[name][verdict]


print("Until it is settled:")
sequential = {name: tell(name) for name in SCENARIOS}
goals = {"equal, 5% unstable": "pass", "a 10-point drop": "fail"}
size = next(n for n in count(100, 25) if all(is_as_good(n, *goal) for goal in goals.items()))
print(f"The smallest fixed size that passes and fails as often, {size} samples:")
for name in SCENARIOS:
    tell(name, size)
