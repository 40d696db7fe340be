import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from preflight.evidence.latency import Metric, Ratio
from preflight.latency.canary import rule
from tests.conftest import write_config
from tests.traffic import compared, traffic

HERE = Path(__file__).parent
LOAD = ["--requests", "80", "--concurrency", "8", "--prompt-tokens", "100", "--output-tokens", "3"]


def metrics(result):
    return {each.name: each for each in result.metrics}


def codes(result):
    return {each.code for each in result.findings if each.verdict != "pass"}


@pytest.fixture
def incident(cli):
    """Synthetic logs of a change that hurt only the largest prefills."""
    for name in ("control", "canary"):
        Path(f"{name}.jsonl").write_bytes(gzip.decompress((HERE / f"{name}.jsonl.gz").read_bytes()))
    return lambda *flags: cli(
        "canary", "--control", "control.jsonl", "--canary", "canary.jsonl", "--json", *flags
    )


def test_the_tail_regression_is_found_and_placed(incident):
    outcome = incident()
    by_name = {each["name"]: each for each in outcome.json["metrics"]}
    assert (outcome.exit, outcome.codes) == (1, {"canary-slower", "confound-differs"})
    assert [name for name, each in by_name.items() if each["verdict"] != "pass"] == ["ttft_p95"]
    assert by_name["ttft_p95"]["ratio"] == pytest.approx(1.63, abs=0.01)
    assert by_name["ttft_p50"]["ratio"] == pytest.approx(1.05, abs=0.01)
    assert by_name["itl_p50"]["ratio"] < 1
    assert by_name["itl_p90"]["high"] < 1
    assert "largest prefills, of 64k uncached tokens or more" in outcome.findings[0]["message"]
    assert "23% more uncached tokens" in outcome.findings[1]["message"]


@pytest.mark.slow
def test_skip_warmup_leaves_out_each_arms_start(incident):
    whole, later = incident().json, incident("--skip-warmup", "2h").json
    assert 0.45 < later["control"]["requests"] / whole["control"]["requests"] < 0.55
    assert incident("--skip-warmup", "9h").exit == 3


def test_identical_arms_pass():
    assert compared(traffic(1), traffic(2)).verdict == "pass"


@pytest.mark.slow
def test_bursts_widen_the_interval():
    def width(bursts):
        ratio = metrics(compared(*(traffic(seed, bursts=bursts) for seed in (1, 2))))["ttft_p50"]
        return np.log(ratio.adjusted.high / ratio.adjusted.low)

    assert width(0.5) > 3 * width(0)


def test_a_dozen_requests_settle_nothing():
    result = compared(traffic(1, 12), traffic(2, 12, slower=5))
    assert (result.verdict, codes(result)) == ("inconclusive", {"canary-unsettled"})
    assert (metrics(result)["ttft_p95"].control, metrics(result)["ttft_p95"].more_requests) == (
        None,
        60,
    )


@pytest.mark.slow
def test_a_broken_cache_looks_like_a_heavier_mix_and_does_not_pass():
    canary = traffic(2)
    grown = canary.uncached_tokens * 3
    canary = replace(canary, prompt_tokens=grown + 120_000, ttft_ms=150 + 0.33 * grown)
    result = compared(traffic(1), canary)
    assert (result.verdict, codes(result)) == ("inconclusive", {"canary-traffic-mix"})


@pytest.mark.slow
def test_a_lighter_mix_hides_no_regression():
    control, canary = traffic(1), traffic(2, slower=1.5)
    lighter = replace(canary, prompt_tokens=canary.uncached_tokens / 1.5 + 120_000)
    lighter = replace(lighter, ttft_ms=canary.ttft_ms / 1.5)
    assert metrics(compared(control, lighter))["ttft_p95"].verdict == "fail"


def test_a_canary_that_never_saw_a_large_prompt_does_not_pass():
    canary = traffic(2)
    result = compared(traffic(1), canary.where(canary.uncached_tokens < 30_000))
    assert (result.verdict, codes(result)) == ("inconclusive", {"canary-traffic-mix"})


def test_dropping_the_slow_requests_wins_nothing():
    canary = traffic(2)
    result = compared(traffic(1), replace(canary, failed=(canary.ttft_ms > 60_000) * 1.0))
    assert result.verdict == "fail"
    assert result.findings[0].code == "canary-errors-higher"


@pytest.mark.slow
def test_one_burst_of_errors_is_neither_proof_nor_pass():
    canary = traffic(2)
    canary.failed[500:520] = 1
    assert metrics(compared(traffic(1), canary))["error_rate"].verdict == "inconclusive"


def test_unknown_cache_counts_are_not_zero():
    arms = [traffic(seed) for seed in (1, 2)]
    result = compared(arms[0], replace(arms[1], cached_tokens=np.full(2700, np.nan)))
    assert result.sized_by == "prompt tokens"
    assert [each.canary for each in result.confounds if each.name == "cache_hit_rate"] == [None]


@pytest.mark.parametrize(
    ("raw", "adjusted", "verdict"),
    [
        ((1.1, 1.0, 1.25), None, "pass"),
        ((1.1, 0.9, 1.3), None, "inconclusive"),
        ((1.3, 0.99, 1.7), None, "inconclusive"),
        ((1.3, 1.01, 1.7), None, "fail"),
        ((1.2, 0.9, 1.6), (1.0, 0.95, 1.05), "pass"),
        ((1.0, 0.9, 1.1), (1.4, 1.3, 1.5), "fail"),
        ((1.6, 1.3, 2.0), (1.1, 1.06, 1.2), "fail"),
        ((1.6, 1.3, 2.0), (1.1, 1.04, 1.2), "inconclusive"),
    ],
)
def test_the_rule(raw, adjusted, verdict):
    fields = ("ratio", "low", "high")
    metric = Metric(name="ttft_p95", control=1, canary=1, **dict(zip(fields, raw, strict=True)))
    metric.adjusted = adjusted and Ratio(**dict(zip(fields, adjusted, strict=True)))
    assert rule.judge(metric, 1.25, 1000)[0].verdict == verdict


def live(cli, *flags):
    return cli("canary", "--control", "fast", "--canary", "next", "--json", *LOAD, *flags)


@pytest.mark.slow
def test_two_tiers_get_the_same_load_in_turns_and_share_no_prompt(sim, cli):
    old, new = sim(ttft_ms=20), sim(ttft_ms=150)
    write_config(old.url, rest=f'[tiers.next]\nbase_url = "{new.url}"')
    outcome = live(cli, "--shared-prefix", "0.5")
    assert (outcome.exit, outcome.findings[0]["code"]) == (1, "canary-slower")
    prompts = [
        [each["messages"][0]["content"] for each in arm.requests[-80:]] for arm in (old, new)
    ]
    assert len({prompt[:30] for arm in prompts for prompt in arm}) == 2
    folder = Path("evidence/next", outcome.json["run_id"])
    starts = sorted(
        (line.split(",")[0], name)
        for name in ("control", "canary")
        for line in (folder / f"{name}.jsonl").read_text().splitlines()
    )
    assert [name for _, name in starts[::40]] == ["control", "canary", "canary", "control"]


def test_two_changed_settings_name_the_single_change_arms_that_rules_allow(sim, cli):
    rest = f"""
        [tiers.next]
        base_url = "{sim().url}"
        settings = {{ chunk = 16384, split = true }}
        [[rules]]
        when = {{ chunk = 16384 }}
        requires = {{ split = true }}"""
    write_config(sim().url, "settings = { chunk = 8192, split = false }", rest)
    outcome = live(cli, "--requests", "4")
    assert "not-attributable" in outcome.codes
    assert outcome.json["single_change_arms"] == [{"split": "true"}]


def test_a_tier_and_a_file_are_refused(sim, cli):
    write_config(sim().url)
    Path("a.jsonl").touch()
    outcome = cli("canary", "--control", "fast", "--canary", "a.jsonl")
    assert (outcome.exit, "both be tiers" in outcome.err) == (2, True)
