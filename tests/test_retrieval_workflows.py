"""Tiers of embeddings and rerank, in the commands beside the gate."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
import yaml
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.conftest import write_config
from tests.promote.conftest import rows

each_api = pytest.mark.parametrize("api", ["embeddings", "rerank"])
FAULT = {
    "embeddings": ("embed-batch-shuffled", "vectors-crossed"),
    "rerank": ("rerank-unsorted", "results-unsorted"),
}
SMALL_LOAD = "latency = { requests = 8, prompt_tokens = 400 }"


@pytest.fixture
def tier(sim):
    def make(api, *faults, more="", rest="", **options):
        serve = sim(*faults, context=256, **options)
        write_config(serve.url, f'api = "{api}"\n{more}', rest)
        return serve

    return make


def router(names_backends):
    """It posts to the row of loaded.yaml that has the route's name."""
    loaded = Path("loaded.yaml").resolve()

    async def forward(request):
        body, listed = await request.json(), yaml.safe_load(loaded.read_text())["model_list"]
        [url] = (
            r["litellm_params"]["api_base"] for r in listed if r["model_name"] == body["model"]
        )
        async with httpx.AsyncClient(trust_env=False) as client:
            path = request.path_params["path"]
            reply = await client.post(f"{url}/{path}", json=body | {"model": "sim"})
        named = {"x-litellm-model-api-base": url} if names_backends else {}
        return Response(reply.content, reply.status_code, named)

    routes = [Route("/v1/models", Response()), Route("/v1/{path:path}", forward, methods=["POST"])]
    return Starlette(routes=routes)


@pytest.mark.slow
@each_api
@pytest.mark.parametrize("names_backends", [True, False])
def test_a_route_is_proven_by_its_own_api(api, names_backends, tier, sim, host, cli, monkeypatch):
    monkeypatch.setattr("preflight.routers.proof._COUNTER_LAG_S", 0)
    section = f"""[router]
        base_url = "{host(router(names_backends))}"
        config = "live.yaml"
        reload = ["cp", "live.yaml", "loaded.yaml"]
        settle = 0"""
    serve = tier(api, more='route = "fast"', rest=section)
    Path("live.yaml").write_text(rows(("fast", sim().url, "sim")))
    shutil.copy("live.yaml", "loaded.yaml")
    assert cli("--tier", "fast", "--checks", "route", "--json").causes == ["route-fell-back"]

    Path("new.yaml").write_text(rows(("fast", serve.url, "sim")))
    flags = ["--candidate", "new.yaml", "--allow-simulated", "--yes", "--json"]
    promoted = cli("promote", "--tier", "fast", *flags)
    assert (promoted.json["outcome"], promoted.codes) == ("promoted", set())
    assert {each["api"] for each in promoted.json["observations"]} == {api}

    serve.settings.faults = ("embed-constant", "rerank-scores-tied")
    assert cli("--tier", "fast", "--checks", "route", "--json").causes == ["route-answer-wrong"]


@pytest.mark.slow
@each_api
def test_evidence_vouches_for_the_window_that_it_proved(api, tier, cli):
    serve = tier(api)
    assert cli("--tier", "fast").exit == 0
    assert cli("verify", "--allow-simulated").exit == 0
    serve.settings.context = 128
    assert cli("verify", "--allow-simulated", "--json").codes == {"serve-context-changed"}
    write_config(serve.url, f'api = "{api}"\nneedle_ctx = 8192')
    assert cli("verify", "--allow-simulated", "--json").codes == {"evidence-weaker"}


@pytest.mark.slow
@each_api
def test_the_bad_replica_is_named(api, tier, sim, cli):
    fault, code = FAULT[api]
    bad = sim(fault, context=256)
    tier(api, more=f'replicas = ["{bad.url}"]')
    [cause] = cli("--tier", "fast", "--json").json["causes"]
    assert (cause["finding"]["code"], cause["replicas"]) == (code, [bad.url])


@pytest.mark.slow
@each_api
def test_nights_are_green_until_a_fault_comes(api, tier, cli, tolerates_lag):
    serve, (fault, code) = tier(api, more=SMALL_LOAD), FAULT[api]
    first = cli("nightly", "--json")
    [tonight] = first.json["tiers"]
    assert (first.exit, tonight["findings"]) == (0, [])
    assert {each["name"].partition("_")[0] for each in tonight["latency"]} == {"ttft"}
    serve.settings.faults = (fault,)
    [tonight] = cli("nightly", "--json").json["tiers"]
    assert [each["finding"]["code"] for each in tonight["causes"]] == [code]
    assert ("failing", api) in [(each["kind"], each["subject"]) for each in tonight["changes"]]


@each_api
def test_a_busy_serve_gets_a_long_input_and_none_over_its_limit(api, tier, cli):
    tier(api, more='nightly_checks = ["long-input", "input-overflow"]').engine.scheduler.waiting = 2
    [tonight] = cli("nightly", "--json").json["tiers"]
    assert tonight["statuses"] == {"long-input": "pass", "input-overflow": "inconclusive"}
    assert tonight["left_out"] == ["input-overflow"]


@pytest.mark.slow
@each_api
def test_replay_tells_a_fault_that_is_there_from_one_that_is_gone(api, tier, cli):
    serve = tier(api, FAULT[api][0])
    run = Path("evidence/fast", cli("--tier", "fast", "--json").json["run_id"])
    assert cli("replay", run, "--bug-report", "bug.md").exit == 1
    assert f"/{api}" in Path("bug.md").read_text()
    serve.settings.faults = ()
    assert cli("replay", run).exit == 0


@pytest.mark.slow
def test_replay_holds_a_serve_to_its_own_window_again(sim, gate, cli):
    serve = sim("input-cut-at-512", context=1024)
    run = Path("evidence/fast", gate(serve, tier='api = "embeddings"').json["run_id"])
    assert cli("replay", run).exit == 1
    serve.settings.faults = ()
    assert cli("replay", run).exit == 0
    serve.settings.context = 500
    assert cli("replay", run).exit == 3


@pytest.mark.slow
def test_a_failing_list_is_shrunk(tier, cli):
    tier("embeddings", "embed-index-restarts")
    run = Path("evidence/fast", cli("--tier", "fast", "--json").json["run_id"])
    [failure] = cli("replay", run, "--shrink", "--json").json["failures"]
    assert 9 <= len(failure["example"]["body"]["input"]) < 16


@each_api
def test_bench_sends_lists_that_fit_a_small_window(api, tier, cli, tolerates_lag):
    tier(api, ttft_ms=20)
    outcome = cli("bench", "--tier", "fast", "--requests", 8, "--records", "r.jsonl", "--json")
    values = {each["name"]: each["value"] for each in outcome.json["metrics"]}
    assert (outcome.exit, outcome.codes) == (0, set())
    assert values["ttft_p50"] >= 20
    assert values["prompt_tokens_per_s"] > 900 * values["requests_per_s"] > 0
    assert "itl_p50" not in values
    records = map(json.loads, Path("r.jsonl").read_text().splitlines())
    assert all(1000 < each["prompt_tokens"] < 1250 for each in records)


def test_a_bench_fails_on_numbers_that_are_none(tier, cli, tolerates_lag):
    tier("embeddings", "embed-index-restarts")
    assert cli("bench", "--tier", "fast", "--requests", 4, "--json").codes == {"index-wrong"}


def test_a_limit_on_tokens_that_never_come_is_not_met(tier, cli, tolerates_lag):
    limits = "latency = { requests = 8, ttft_p50_ms = 60_000, itl_p50_ms = 30 }"
    tier("rerank", more=limits)
    outcome = cli("--tier", "fast", "--checks", "latency", "--json")
    assert (outcome.exit, outcome.codes) == (3, {"latency-unproven"})


def test_a_live_canary_judges_no_itl(tier, sim, cli, tolerates_lag):
    tier("rerank", more=SMALL_LOAD, rest=f'[tiers.next]\napi = "rerank"\nbase_url = "{sim().url}"')
    outcome = cli("canary", "--control", "fast", "--canary", "next", "--requests", 8, "--json")
    assert {each["name"].partition("_")[0] for each in outcome.json["metrics"]} == {"ttft", "error"}


def test_a_serve_that_holds_no_sessions_has_no_capacity(tier, cli):
    tier("embeddings")
    outcome = cli("capacity", "--tier", "fast", "--depths", "1k", "--concurrency", 2)
    assert (outcome.exit, "holds no sessions" in outcome.err) == (2, True)
