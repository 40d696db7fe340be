"""A cache or a fallback that answers in the serve's place."""

import json
from pathlib import Path

import pytest

from tests.conftest import write_config
from tests.proxies import Cache, with_headers

TIER = 'checks = ["smoke"]\nseed = 1'
FELL_BACK = {"x-litellm-attempted-fallbacks": "1"}


@pytest.mark.parametrize("headers", [{}, {"x-cache": "HIT"}, {"x-litellm-cache-key": "5f"}])
def test_a_cache_does_not_vouch_for_a_dead_serve(headers, sim, cli):
    write_config(sim(through=(cache := Cache(headers))).url, TIER)
    assert cli().exit == cli("verify", "--allow-simulated").exit == 0
    cache.backend_is_dead = True
    assert cli("verify", "--allow-simulated", "--json").codes == {"http-error"}
    assert cli("--json").causes[0] in ("serve-died", "http-error")


def test_litellms_cache_is_told_to_keep_out(sim, gate):
    serve = sim(through=Cache({"x-litellm-cache-key": "5f"}))
    first, second = gate(serve, "smoke"), gate(serve, "smoke")
    assert (second.exit, len(serve.requests)) == (0, 16)
    assert second.json["serve"]["template_tokens"] == first.json["serve"]["template_tokens"] > 0


def test_a_pinned_seed_that_a_cache_answers_proves_nothing(sim, gate):
    serve = sim(through=Cache({"x-cache": "HIT"}))
    gate(serve, "smoke")
    outcome = gate(serve, "smoke")
    assert (outcome.exit, outcome.causes) == (3, ["cache-answered"])


@pytest.mark.parametrize("only", ["Say hello", "order_id", "This is note"])
def test_a_fallback_fails_on_any_reply(only, sim, gate):
    outcome = gate(sim(through=with_headers(FELL_BACK, only)), "smoke,tools", "--tool-batch", 2)
    assert (outcome.exit, outcome.causes) == (1, ["route-fell-back"])


@pytest.mark.usefixtures("tolerates_lag")
def test_a_fallback_fails_verify_and_a_bench_too(sim, cli):
    write_config(sim(through=with_headers(headers := {}, "")).url, TIER)
    cli()
    headers |= FELL_BACK
    outcome = cli("verify", "--allow-simulated", "--json")
    assert (outcome.exit, outcome.codes) == (1, {"route-fell-back"})
    url = sim(through=with_headers(FELL_BACK, "Count from")).url
    outcome = cli("bench", "--base-url", url, "--requests", 4, "--json")
    assert (outcome.exit, outcome.codes) == (1, {"route-fell-back"})


def test_nights_of_before_headers_were_recorded_stay_comparable(sim, cli):
    write_config(sim().url, 'nightly_checks = ["smoke"]\nheaders.X-Pool = "a"')
    cli("nightly")
    for path in Path("evidence").rglob("nightly.json"):
        del (night := json.loads(path.read_text()))["tier_settings"]["headers"]
        path.write_text(json.dumps(night))
    [night] = cli("nightly", "--json").json["tiers"]
    assert (bool(night["baseline_run_id"]), night["findings"]) == (True, [])


def test_the_greetings_prompt_is_fixed_and_its_request_is_not(sim, gate):
    serve = sim()
    first, second = (gate(serve, "json") and serve.requests[-4] for _ in range(2))
    assert first["messages"] == second["messages"]
    assert first != second
