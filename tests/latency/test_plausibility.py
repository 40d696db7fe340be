"""Records that compare well, and vouch for nothing."""

import json
import random
import time
from pathlib import Path

import pytest

from tests.conftest import write_config


def rows(seed, count=600, errors=0):
    rng = random.Random(seed)
    failed = set(rng.sample(range(count), errors))
    return [
        {
            "start": round(time.time()) - count + index,
            "status": "error" if index in failed else "ok",
            "ttft_ms": round(rng.gauss(400, 15), 2),
            "itl_ms": round(rng.gauss(20, 0.5), 2),
            "output_tokens": rng.randint(150, 250),
        }
        for index in range(count)
    ]


def changed(records, share=1.0, **changes):
    def change(row):
        return row | {k: v(row[k]) if callable(v) else v for k, v in changes.items()}

    return [change(row) if index % 10 < share * 10 else row for index, row in enumerate(records)]


@pytest.fixture
def canary(cli):
    def run(control, candidate, *flags):
        for name, records in (("a", control), ("b", candidate)):
            Path(name).write_text("\n".join(map(json.dumps, records)))
        return cli("canary", "--control", "a", "--canary", "b", "--json", *flags)

    return run


def seconds(times=1):
    return {"ttft_ms": lambda ms: ms * times / 1000, "itl_ms": lambda ms: ms * times / 1000}


A, B = rows(1), rows(2)
CASES = {
    "in seconds": (A, changed(B, **seconds(3)), "timings-implausible"),
    "TTFT alone in seconds": (A, changed(B, ttft_ms=seconds(3)["ttft_ms"]), "timings-implausible"),
    "both in seconds": (
        changed(A, **seconds(0.1)),
        changed(B, **seconds(0.3)),
        "timings-implausible",
    ),
    "some in seconds": (A, changed(B, 0.4, **seconds(5)), "timings-implausible"),
    "a few empty": (A, B[:550] + changed(B[550:], output_tokens=1, itl_ms=None), "replies-shorter"),
    "the same, rounded": (A, changed(A, ttft_ms=round), "records-repeated"),
    "forty rows, moved": (
        A,
        [row | {"start": other["start"]} for row, other in zip(B[:40] * 15, B, strict=True)],
        "records-repeated",
    ),
    "zeros": (A, changed(B, ttft_ms=0, itl_ms=0), "timings-implausible"),
    "some zeros": (A, changed(B, 0.3, ttft_ms=0), "records-untimed"),
    "errors rise": (rows(1, 80), rows(2, 3000, errors=120), "canary-unsettled"),
    "both fail": (rows(1, 3000, 2700), rows(2, 3000, 2700), "errors-too-many"),
    "no output": (A, changed(B, 0.6, ttft_ms=None, output_tokens=0), "canary-errors-higher"),
    "untimed": (A, changed(B, 0.6, ttft_ms=None, output_tokens=None), "records-untimed"),
    "shrunk": (A, changed(B, output_tokens=2), "replies-shorter"),
    "some shrunk": (A, changed(B, 0.3, output_tokens=2), "replies-shorter"),
    "the same": (A, A, "records-repeated"),
    "the same, later": (A, changed(A, start=lambda start: start + 9), "records-repeated"),
    "one within the other": (A, A[:200], "records-repeated"),
    "five rows": (A, B[:5] * 120, "records-repeated"),
    "twice over": (A, B * 2, "records-repeated"),
}


@pytest.mark.parametrize("case", CASES)
def test_it_does_not_pass(case, canary):
    control, candidate, code = CASES[case]
    outcome = canary(control, candidate)
    against = {f["code"] for f in outcome.findings if f["severity"] == "error" or f["inconclusive"]}
    assert code in against
    assert outcome.exit == (1 if code == "canary-errors-higher" else 3)


def test_two_clean_arms_of_80_pass(canary):
    outcome = canary(rows(1, 80), rows(2, 80))
    assert (outcome.exit, outcome.codes) == (0, set())


def test_whole_milliseconds_that_repeat_are_no_copies(canary):
    arms = (changed(arm, ttft_ms=lambda ms: round(ms, -1), itl_ms=20) for arm in (A, B))
    assert canary(*arms).codes == set()


def test_a_tier_sets_its_own_tolerances(canary):
    write_config("unused", "max_error_rise = 0.05\nmax_error_rate = 0.95")
    for control, candidate, _ in (CASES["errors rise"], CASES["both fail"]):
        assert canary(control, candidate, "--tier", "fast").exit == 0


def test_a_spend_log_with_no_status_cannot_count_errors(canary):
    def spend_log(records, **status):
        return [
            {
                "startTime": row["start"],
                "completionStartTime": row["start"] + row["ttft_ms"] / 1000,
                "endTime": row["start"] + (row["ttft_ms"] + 199 * row["itl_ms"]) / 1000,
                "completion_tokens": 200,
                **status,
            }
            for row in records
        ]

    control = spend_log(A, status="success")
    assert canary(control, spend_log(B, status="success")).exit == 0
    outcome = canary(control, spend_log(B))
    assert (outcome.exit, outcome.codes) == (3, {"errors-unknown"})


def test_requests_that_hung_until_the_end_of_a_guidellm_run_are_errors(canary):
    def report(records, unfinished_for):
        def request(row, seconds):
            return {
                "request_start_time": row["start"],
                "request_end_time": row["start"] + seconds,
                "time_to_first_token_ms": row["ttft_ms"],
                "inter_token_latency_ms": row["itl_ms"],
            }

        successful = [request(row, 4) for index, row in enumerate(records) if index % 15]
        incomplete = [request(row, unfinished_for) for row in records[::15]]
        return [
            {"benchmarks": [{"requests": {"successful": successful, "incomplete": incomplete}}]}
        ]

    assert canary(report(A, 3), report(B, 3)).exit == 0
    outcome = canary(report(A, 3), report(B, 60))
    assert (outcome.exit, outcome.codes) == (1, {"canary-errors-higher"})


@pytest.mark.parametrize(
    ("both", "only_canary", "told"),
    [
        ({}, {}, None),
        ({"request_rate": float("inf"), "start_times": None}, {"duration": 90}, None),
        ({"request_rate": 100_000}, {}, None),
        ({"max_concurrency": 8}, {"max_concurrency": 32}, "8 at once, and the canary's 32 at once"),
        ({}, {"request_rate": 1, "start_times": [*range(40)]}, "the canary's over time"),
    ],
)
def test_a_burst_has_no_request_rate(both, only_canary, told, canary):
    inputs = Path(__file__).parents[1] / "inputs"
    a, b = (json.loads((inputs / f"vllm-bench-burst-{arm}.json").read_text()) for arm in "ab")
    findings = canary([a | both], [b | both | only_canary]).findings
    messages = [found["message"] for found in findings if found["code"] == "confound-differs"]
    assert [told in message for message in messages] == ([True] if told else [])
