"""An audit of a million rows, a third with calls: python -m benchmarks.large_audit [ROWS]"""

import json
import random
import sys
import tempfile
from pathlib import Path

import orjson

from preflight.prompts.plant import Filler
from tests.audit.logs import NOON, TOOL, asking, calling, litellm, saying

from .common import cost_of


def rows(count):
    rng = random.Random(0)
    texts = [Filler(rng).take(600) for _ in range(1000)]
    for number in range(count):
        request, reply = (
            asking(rng.choice(texts), stream=number % 2 == 0),
            saying(rng.choice(texts)),
        )
        if rng.random() < 1 / 3:
            is_broken = number % 3 == 1 and number > count / 2 and rng.random() < 0.05
            request["tools"] = [TOOL]
            reply = calling("{}" if is_broken else json.dumps({"id": str(number)}))
        yield litellm(number, reply, request, startTime=NOON + number)


if __name__ == "__main__":
    most = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    for count in (most // 50, most):
        with tempfile.TemporaryDirectory() as folder:
            with (log := Path(folder, "log.jsonl")).open("wb") as file:
                file.writelines(orjson.dumps(row) + b"\n" for row in rows(count))
            cost = cost_of("audit", log, "--json", folder=folder)
            result = json.loads(cost.out)
            assert (cost.exit, result["graded"]) == (1, count)
            assert [outlier["backend"] for outlier in result["outliers"]] == [
                "http://gpu-1:8000/v1"
            ]
            speed = f"{count / cost.cpu_seconds:,.0f} rows a CPU second"
            print(f"{count:,} rows in {log.stat().st_size >> 20:,} MB: {cost}, {speed}", flush=True)
