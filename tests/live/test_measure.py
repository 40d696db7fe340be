"""Canary, capacity and nightly on llama.cpp, and the canary on a real Prometheus."""

import time
from types import SimpleNamespace

import pytest

from preflight.capacity import cell
from tests.conftest import write_config

from .servers import free_port, llama_server, prometheus

pytestmark = pytest.mark.live

SMALL_MODEL = "seed = 1\nneedles = 1\nanswer_tokens = 32\n"


@pytest.mark.deep
def test_a_slower_serve_fails_a_live_canary(cli):
    load = ["--requests", 36, "--concurrency", 1, "--prompt-tokens", 64, "--output-tokens", 4]
    # A batch of one token makes a prefill as slow as decoding.
    with llama_server() as usual, llama_server("-ub", "1") as slow:
        write_config(usual, SMALL_MODEL, f'[tiers.slower]\nbase_url = "{slow}"\n{SMALL_MODEL}')
        outcome = cli("canary", "--control", "fast", "--canary", "slower", *load, "--json")
    assert (outcome.exit, outcome.findings[0]["code"]) == (1, "canary-slower")
    assert outcome.json["metrics"][0]["low"] > 1.25


@pytest.mark.deep
def test_capacity_finds_the_number_of_slots(cli, monkeypatch):
    # The prose is new on every run, and so small a model may stumble on some.
    monkeypatch.setattr(cell, "secrets", SimpleNamespace(token_hex=lambda _: "pinned"))
    with llama_server("-np", "2", "-c", "2048") as url:
        write_config(url, SMALL_MODEL)
        outcome = cli("capacity", "--depths", "384,512", "--concurrency", "2,3", "--json")
    assert (outcome.exit, outcome.codes) == (1, {"sessions-queued"})
    assert outcome.json["envelope"] == [{"sessions": 2, "depth": 512}]


@pytest.mark.deep
def test_a_second_night_with_a_broken_template_gives_the_regression_and_its_cause(cli):
    port, load = free_port(), "latency = { requests = 6, prompt_tokens = 64, output_tokens = 4 }"
    with llama_server(port=port) as url:
        write_config(url, f'checks = ["smoke", "json"]\n{SMALL_MODEL}{load}')
        assert cli("nightly").exit == 0
    with llama_server("--chat-template", "llama3", port=port):
        outcome = cli("nightly", "--json")
    [night] = outcome.json["tiers"]
    assert (outcome.exit, night["causes"][0]["finding"]["code"]) == (1, "template-broken")
    changes = {(each["kind"], each["subject"].split()[0]) for each in night["changes"]}
    assert changes >= {("failing", "smoke"), ("serve", "template")}
    assert {each["since_run_id"] for each in night["changes"]} == {night["run_id"]}


def test_prometheus_tells_a_slower_simulator_from_a_like_one(sim, cli):
    serves = {"old": sim(ttft_ms=260), "same": sim(ttft_ms=260), "slow": sim(ttft_ms=900)}
    jobs = [
        {"job_name": name, "static_configs": [{"targets": [serve.url.split("/")[2]]}]}
        for name, serve in serves.items()
    ]

    def canary(job):
        arms = ["--control", 'job="old"', "--canary", f'job="{job}"']
        return cli("canary", "--prometheus", address, "--window", "4m", *arms, "--json")

    with prometheus(jobs) as address:
        # Only growth after a series' first sample counts, and steps are 6 s long.
        time.sleep(20)
        for serve in serves.values():
            load = [
                "--requests",
                600,
                "--concurrency",
                32,
                "--prompt-tokens",
                50,
                "--output-tokens",
                3,
            ]
            assert cli("bench", "--base-url", serve.url, *load).exit == 0
        time.sleep(2)
        same, slow = canary("same"), canary("slow")
    assert (same.exit, same.json["canary"]["errors"]) == (0, 0), same.findings
    assert (slow.exit, slow.findings[0]["code"]) == (1, "canary-slower")
    assert slow.json["metrics"][0]["edge_ms"] == 500
    assert slow.json["canary"]["requests"] >= 600
