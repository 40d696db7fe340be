import json
import time
from pathlib import Path

import anyio
import numpy as np
import pytest

from preflight.config.latency import Load
from preflight.evidence.latency import Estimate
from preflight.latency import load as load_module
from preflight.latency.statistics import estimate
from preflight.latency.summary import judge_limits
from preflight.latency.workload import drawn
from tests.conftest import write_config
from tests.proxies import intercepting

SMALL = ["--requests", "8", "--prompt-tokens", "200", "--output-tokens", "4"]


@pytest.fixture
def bench(cli):
    def run(serve, *flags):
        outcome = cli(
            "bench", "--base-url", serve.url, "--json", "--records", "r.jsonl", *SMALL, *flags
        )
        lines = Path("r.jsonl").read_text().splitlines() if outcome.exit != 2 else []
        return outcome, [json.loads(line) for line in lines]

    return run


@pytest.mark.parametrize("deferred", [0, 10**6])
def test_records_hold_the_serves_own_timing_and_counts(deferred, sim, bench, monkeypatch):
    monkeypatch.setattr("preflight.wire.timed._MOST_DEFERRED_TOKENS", deferred)
    outcome, records = bench(sim(ttft_ms=40), "--prompt-tokens", "2000")
    assert (outcome.exit, len(records)) == (0, 8)
    for record in records:
        assert record["ttft_ms"] >= 39
        assert record["prompt_tokens"] == pytest.approx(2000, rel=0.03)
        assert (record["cached_tokens"], record["output_tokens"], len(record["gaps_ms"])) == (
            0,
            4,
            3,
        )
    values = {each["name"]: each["value"] for each in outcome.json["metrics"]}
    assert (values["ttft_p50"] >= 39, values["ttft_p95"], values["error_rate"]) == (True, None, 0)


def test_a_repeated_seed_finds_nothing_cached(sim, bench):
    serve = sim()
    runs = [bench(serve, "--seed", "1", "--prompt-tokens", "1k")[1] for _ in range(2)]
    assert {record["cached_tokens"] for record in runs[1]} == {0}


def test_a_shared_prefix_is_cached_from_the_first_request(sim, bench):
    _, records = bench(sim(), "--prompt-tokens", "2000", "--shared-prefix", "0.75")
    assert all(1400 < record["cached_tokens"] < 1560 for record in records)


def test_a_replay_keeps_sizes_cached_shares_and_timing(sim, cli):
    rows = "start,status,ttft_ms,prompt_tokens,cached_tokens,output_tokens\n"
    Path("log.csv").write_text(rows + "100,ok,1,4000,3000,2\n100.3,timeout,,1000,,5\n")
    cli("bench", "--base-url", sim().url, "--replay", "log.csv", "--records", "r.jsonl")
    first, second = map(json.loads, Path("r.jsonl").read_text().splitlines())
    assert second["start"] - first["start"] == pytest.approx(0.3, abs=0.01)
    seen = [
        each[f"{key}_tokens"] for each in (first, second) for key in ("prompt", "cached", "output")
    ]
    assert seen == pytest.approx([4000, 3000, 2, 1000, 0, 5], rel=0.04)


def test_a_late_send_counts_and_the_slow_client_is_named(sim, bench, monkeypatch):
    on_time = load_module._sleep_until

    async def stalled(moment):
        await on_time(moment)
        time.sleep(0.06)  # noqa: ASYNC251

    monkeypatch.setattr(load_module, "_sleep_until", stalled)
    outcome, records = bench(sim(), "--rate", "1000")
    assert records[-1]["ttft_ms"] > 400
    assert outcome.codes == {"client-bottleneck"}


def test_short_turns_of_a_busy_loop_add_up_to_a_bottleneck(sim, bench, monkeypatch):
    run = load_module.LoadDriver.run

    async def busy():
        while True:
            time.sleep(0.003)  # noqa: ASYNC251
            await anyio.lowlevel.checkpoint()

    async def crowded(driver):
        async with anyio.create_task_group() as group:
            group.start_soon(busy)
            await run(driver)
            group.cancel_scope.cancel()

    monkeypatch.setattr(load_module.LoadDriver, "run", crowded)
    assert bench(sim(ttft_ms=40))[0].codes == {"client-bottleneck"}


@pytest.mark.parametrize(
    ("fault", "flags", "code"),
    [
        ("stream-cut", [], "stream-cut"),
        ("ctx-silent-truncation", ["--prompt-tokens", "20k"], "context-truncated"),
    ],
)
def test_failed_or_cut_requests_fail_the_bench(fault, flags, code, sim, bench):
    outcome, _ = bench(sim(fault), *flags)
    assert (outcome.exit, outcome.findings[0]["code"]) == (1, code)


def test_replies_under_a_lower_cap_than_the_loads_are_no_pass(sim, bench):
    async def lower_cap(scope, body):
        body.update({"max_tokens": 2} if "max_tokens" in body else {})

    outcome, _ = bench(sim(through=intercepting(lower_cap)), "--output-tokens", 32)
    assert (outcome.exit, outcome.codes - {"client-bottleneck"}) == (3, {"replies-shorter"})


@pytest.mark.slow
def test_the_deadline_leaves_a_result_that_does_not_pass(sim, bench):
    outcome, records = bench(sim(ttft_ms=20), "--requests", "2000", "--deadline", "1.5")
    assert (outcome.exit, outcome.findings[0]["code"]) == (3, "out-of-time")
    assert outcome.json["requests"] == len(records) < 2000


def test_someones_log_is_never_overwritten(sim, bench):
    Path("r.jsonl").write_text('{"start": 1, "status": "ok", "ttft_ms": 3}\n')
    outcome, _ = bench(sim())
    assert (outcome.exit, "--replay" in outcome.err) == (2, True)


LOADS = [
    ["bench", "--tier", "fast", *SMALL],
    ["capacity", "--tier", "fast", "--depths", "1k", "--concurrency", "1"],
    ["canary", "--control", "fast", "--canary", "fast", *SMALL],
]


@pytest.mark.parametrize("words", LOADS, ids=lambda words: words[0])
def test_a_busy_serve_gets_nothing_unless_allowed(words, sim, cli):
    serve = sim()
    serve.engine.scheduler.waiting = 3
    write_config(serve.url)
    refused, planned = cli(*words), cli(*words, "--dry-run")
    assert (refused.exit, "--allow-busy" in refused.err, serve.requests) == (2, True, [])
    assert (planned.exit, "prompt tokens" in planned.out) == (0, True)
    assert not list(Path("evidence/fast").iterdir())
    assert cli(*words, "--allow-busy").exit != 2
    assert serve.requests


def test_a_mix_has_its_shares_whatever_the_seed():
    for seed in range(3):
        sizes = [s.prompt_tokens for s in drawn(Load(prompt_tokens="1k:9,8k-32k:1"), seed).shapes]
        assert (sizes.count(1024), sum(8192 <= size <= 32768 for size in sizes)) == (72, 8)


@pytest.mark.parametrize(("quantile", "fewest"), [(0.5, 6), (0.9, 36), (0.95, 72), (0.99, 368)])
def test_a_percentile_is_withheld_until_the_sample_supports_it(quantile, fewest):
    values = np.arange(1.0, fewest + 1)
    assert estimate("", values[1:], quantile).value is None
    assert estimate("", values, quantile).value == pytest.approx(np.quantile(values, quantile))


@pytest.mark.parametrize(
    ("limit", "trusted", "codes"),
    [
        (12, True, []),
        (10, True, ["latency-unproven"]),
        (8, True, ["latency-over-limit"]),
        (8, False, ["latency-unproven"]),
    ],
)
def test_a_limit_is_held_against_the_whole_interval(limit, trusted, codes):
    metric = Estimate(name="ttft_p50", value=10, low=9, high=11)
    assert [f.code for f in judge_limits([metric], {"ttft_p50": limit}, trusted=trusted)] == codes


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "exit_code"), [(60_000, 0), (100, 1)])
@pytest.mark.usefixtures("tolerates_lag")
def test_limits_make_a_latency_check(limit, exit_code, sim, gate):
    table = f"requests = 8, concurrency = 8, output_tokens = 2, ttft_p50_ms = {limit}"
    outcome = gate(sim(ttft_ms=400), tier=f'checks = ["json"]\nlatency = {{ {table} }}')
    assert (outcome.exit, outcome.json["checks"]) == (exit_code, ["json", "latency"])
    assert outcome.causes == ["latency-over-limit"] * exit_code


def test_max_concurrency_bounds_the_default_load(sim, cli):
    write_config(sim().url, "max_concurrency = 2")
    assert "2 at a time" in cli("bench", "--dry-run").out
    assert "9 at a time" in cli("bench", "--dry-run", "--concurrency", 9).out


@pytest.mark.slow
@pytest.mark.usefixtures("tolerates_lag")
def test_a_bench_of_any_load_is_held_to_the_tiers_limits(sim, cli):
    table = "requests = 8, concurrency = 8, output_tokens = 2, ttft_p50_ms = 100"
    write_config(sim(ttft_ms=400).url, f"latency = {{ {table} }}")
    assert cli("bench", "--json").codes == {"latency-over-limit"}
    changed = cli("bench", "--requests", 7, "--json")
    assert (changed.exit, changed.codes) == (1, {"latency-over-limit"})
    write_config(sim().url, f"latency = {{ {table}000 }}")
    assert cli("bench", "--requests", 7).exit == 0


@pytest.mark.slow
@pytest.mark.usefixtures("tolerates_lag")
@pytest.mark.parametrize("tokens", [1, 200])
def test_garbage_fails_a_bench_and_rambling_past_the_end_does_not(tokens, sim, cli):
    def run(serve, tier=""):
        write_config(serve.url, tier)
        outcome = cli("bench", "--json", "--requests", 3, "--output-tokens", tokens)
        return outcome.exit, outcome.codes

    healthy = sim()
    assert run(healthy) == (0, set())
    assert any(request.get("ignore_eos") for request in healthy.requests)
    assert run(sim("nan-exclamations")) == (1, {"repetition"})
    assert run(sim("done-missing"), 'waive.done-missing = "our clients cope"') == (0, set())
