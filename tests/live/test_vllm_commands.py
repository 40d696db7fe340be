"""The commands other than the gate, on one real vLLM."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from preflight.capacity import cell
from tests.conftest import write_config

from . import litellm
from .litellm import CANDIDATE, LIVE, row
from .servers import prometheus, vllm

pytestmark = [pytest.mark.live, pytest.mark.deep]

TIER = "seed = 1\nneedles = 1\nanswer_tokens = 32\n"
LOAD = ["--prompt-tokens", 48, "--output-tokens", 3, "--json"]


@pytest.fixture(scope="module")
def url():
    with vllm("--max-num-seqs", "2", "--max-num-queued-reqs", "4") as url:
        yield url


def test_bench(url, cli):
    outcome = cli("bench", "--base-url", url, "--requests", 8, "--concurrency", 2, *LOAD)
    assert (outcome.exit, outcome.json["requests"], outcome.json["errors"]) == (0, 8, 0)
    assert outcome.json["metrics"][0]["value"] > 50


def test_capacity_finds_the_number_of_slots(url, cli, monkeypatch):
    # The prose is new on every run, and so small a model may stumble on some.
    monkeypatch.setattr(cell, "secrets", SimpleNamespace(token_hex=lambda _: "pinned"))
    write_config(url, TIER)
    outcome = cli("capacity", "--depths", "512", "--concurrency", "2,3", "--json")
    assert (outcome.exit, outcome.codes) == (1, {"sessions-queued"})
    assert outcome.json["envelope"] == [{"sessions": 2, "depth": 512}]
    assert cli("pool", "--tier", "fast", "--json").json["pool_tokens"] == 37_376


def test_a_promotion_through_litellm(url, sim, cli, monkeypatch):
    old = litellm.config(row("fast", sim().url, "sim"))
    CANDIDATE.write_text(litellm.config(row("fast", url, "granite", model="hosted_vllm/granite")))
    with litellm.proxy(old, monkeypatch) as (_, router):
        write_config(url, 'route = "fast"\nchecks = ["smoke", "json"]', router)
        outcome = cli("promote", "--candidate", CANDIDATE, "--yes", "--json")
        assert (outcome.exit, outcome.json["outcome"]) == (0, "promoted"), outcome.findings
        assert cli("verify").exit == cli("rollback", "--yes").exit == 0
    assert LIVE.read_text() == old


def test_prometheus_counts_its_503s_and_reads_its_time_for_each_token(url, cli):
    """One serve is both arms: each job scrapes it for one load."""
    jobs = [{"job_name": n, "file_sd_configs": [{"files": [f"{n}.json"]}]} for n in ("old", "new")]

    def scraped_as(job, requests, streams):
        Path(f"{job}.json").write_text(f'[{{"targets": ["{url.split("/")[2]}"]}}]')
        time.sleep(25)  # Only growth after a series' first step counts.
        load = ["--requests", requests, "--concurrency", streams, *LOAD]
        # One that is turned away after its stream has begun is a 200, and is no counted error.
        cli("bench", "--base-url", url, *load, "--records", "sent.jsonl")
        errors = Path("sent.jsonl").read_text().count("http-error")
        time.sleep(3)
        Path(f"{job}.json").write_text("[]")
        time.sleep(7)
        return errors

    with prometheus(jobs) as address:
        errors = scraped_as("old", 32, 2), scraped_as("new", 40, 12)
        arms = ["--control", "job=old,model_name=granite", "--canary", "job=new,model_name=granite"]
        outcome = cli("canary", "--prometheus", address, "--window", "6m", *arms, "--json")
    assert errors[0] == 0 < errors[1]
    assert (outcome.json["control"]["errors"], outcome.json["canary"]["errors"]) == errors
    assert (outcome.exit, "canary-errors-higher" in outcome.codes) == (1, True)
    assert "itl-per-step" not in outcome.codes
    assert not any("has no count" in found["message"] for found in outcome.findings)
