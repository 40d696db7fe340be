"""init, verify, replicas, nights and replay, for tiers that are more than chat."""

import tomllib
from pathlib import Path

import pytest
import yaml
from starlette.responses import Response

from tests.conftest import write_config
from tests.proxies import intercepting, without_routes

BOTH = 'api = ["chat", "messages"]\nchecks = ["smoke", "tools"]\ntool_batch = 2\n'
BOTH += "shared_prefix_tokens = 0\n"
NOT_CHAT = without_routes(
    "/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/embeddings", "/v1/rerank"
)
FAULT = "messages-end-turn-on-call"


def test_init_writes_chat_and_tells_what_else_answers(sim, cli):
    text = cli("init", "--base-url", sim().url, "--dry-run").out
    assert tomllib.loads(text)["tiers"]["fast"]["api"] == ["chat"]
    assert "answers by chat, responses, messages" in text


def test_init_finds_the_api_of_a_serve_with_no_chat(sim, cli):
    assert cli("init", "--base-url", sim(context=2048, through=NOT_CHAT).url).exit == 0
    outcome = cli("--tier", "fast", "--json")
    assert (outcome.exit, outcome.json["tier_settings"]["api"]) == (0, "completions")


def test_init_asks_the_serve_of_a_row_that_has_no_mode(sim, cli):
    serves = {"chat": sim(), "base": sim(through=NOT_CHAT)}
    rows = [
        {"model_name": route, "litellm_params": {"model": "openai/sim", "api_base": serve.url}}
        for route, serve in serves.items()
    ]
    Path("r.yaml").write_text(yaml.safe_dump({"model_list": rows}))
    tiers = tomllib.loads(cli("init", "--from-router", "r.yaml", "--dry-run").out)["tiers"]
    assert {name: each.get("api") for name, each in tiers.items()} == {
        "chat": None,
        "base": "completions",
    }


@pytest.mark.slow
def test_verify_wants_every_api_checked_and_answering(sim, gate, cli):
    gone = []

    async def drop(scope, body):
        return Response(status_code=404) if scope["path"] in gone else None

    serve = sim(through=intercepting(drop))
    gate(serve, "smoke,tools@chat", tier=BOTH)
    [weaker] = cli("verify", "--allow-simulated", "--json").findings
    assert (weaker["code"], "tools@messages" in weaker["message"]) == ("evidence-weaker", True)
    gate(serve, tier=BOTH)
    assert cli("verify", "--allow-simulated").exit == 0
    gone.append("/v1/messages")
    outcome = cli("verify", "--allow-simulated", "--json")
    assert (outcome.exit, "(over messages)" in outcome.findings[0]["message"]) == (3, True)


@pytest.mark.slow
def test_the_replica_and_the_api_are_both_named(sim, gate):
    bad = sim(FAULT)
    [cause] = gate(sim(), tier=f'{BOTH}replicas = ["{bad.url}"]').json["causes"]
    assert (cause["replicas"], cause["checks"]) == ([bad.url], ["tools@messages"])


@pytest.mark.slow
def test_a_night_tells_which_api_broke(sim, cli):
    write_config((serve := sim()).url, BOTH + 'nightly_checks = ["smoke", "tools"]')
    assert cli("nightly").exit == 0
    serve.settings.faults = (FAULT,)
    outcome = cli("nightly", "--json")
    [night] = outcome.json["tiers"]
    assert (outcome.exit, night["causes"][0]["checks"]) == (1, ["tools@messages"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "tier"),
    [
        (FAULT, BOTH),
        ("messages-count-omits-tools", 'api = ["chat", "messages"]\nchecks = ["messages"]'),
        ("responses-items-never-done", 'api = ["chat", "responses"]\nchecks = ["smoke"]'),
        ("completions-templated", 'api = ["chat", "completions"]\nchecks = ["smoke"]'),
        ("completions-stream-usage-zero", 'api = "completions"\nchecks = ["smoke"]'),
    ],
)
def test_replay_shrinks_a_failure_of_any_api_and_sees_it_fixed(fault, tier, sim, gate, cli):
    run = "evidence/fast/" + gate(serve := sim(fault), tier=tier).json["run_id"]
    assert cli("replay", run, "--shrink", "--bug-report", "bug.md").exit == 1
    assert fault.partition("-")[0] in Path("bug.md").read_text()
    serve.settings.faults = ()
    assert cli("replay", run).exit == 0
