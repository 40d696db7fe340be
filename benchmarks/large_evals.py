"""Two stored sides of 100,000 samples: python -m benchmarks.large_evals"""

import multiprocessing
import random
import tempfile
from pathlib import Path

from preflight import Tier
from preflight.evals.recording import Recording
from preflight.evals.suites import SUITES
from preflight.evidence.evals import Answer
from preflight.evidence.store import encode

from .common import cost_of

SAMPLES = 100_000


def write(folder):
    recording = Recording(Tier(base_url="localhost:8000"), seed=0)
    for suite in (each for each in SUITES.values() if each.levels):
        recording.add(suite, recording.draw(suite, range(SAMPLES // 4), level=3), 3)
    for name in ("a.json", "b.json"):
        rng = random.Random(name)
        for sample in recording.result.samples:
            text = f"Having looked into it, I would say that the answer is {sample.expected}."
            sample.answers = [Answer(text=text, finish_reason="stop", correct=rng.random() < 0.97)]
        recording.sum_up()
        recording.result.finish("pass")
        Path(folder, name).write_bytes(encode(recording.result))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # In another process, or the memory that it takes would count as the command's.
        (writer := multiprocessing.Process(target=write, args=[folder])).start()
        writer.join()
        cost = cost_of("compare", "a.json", "b.json", folder=folder)
        assert cost.exit == 0, cost.out
        print(f"two files of {Path(folder, 'a.json').stat().st_size >> 20} MB: {cost}")
