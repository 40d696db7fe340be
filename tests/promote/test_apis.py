"""A promotion, where routes are asked by other APIs than chat."""

import shutil

import pytest
from starlette.responses import Response

from tests.proxies import intercepting, without_routes

from .conftest import CANDIDATE, LIVE, LOADED, rows

NOT_CHAT = without_routes(
    "/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/embeddings", "/v1/rerank"
)


def steps_of(outcome):
    return {step["name"]: (step["status"], step["detail"]) for step in outcome.json["steps"]}


def add_route(site, url, *, then_model):
    """The live config gets the route `base`, and the candidate asks its serve for this model."""
    heavy = ("heavy", site.heavy.url, "big")
    site.old = rows(("fast", site.heavy.url, "big"), heavy, ("base", url, "sim"))
    LIVE.write_text(site.old)
    shutil.copy(LIVE, LOADED)
    CANDIDATE.write_text(rows(("fast", site.fast.url, "sim"), heavy, ("base", url, then_model)))


def test_the_route_is_proven_over_each_api(site):
    site.configure('api = ["chat", "messages", "responses", "completions"]')
    outcome = site.promote()
    proofs = [name for name, (status, _) in steps_of(outcome).items() if name.startswith("route")]
    assert proofs == ["route", "route@messages", "route@responses", "route@completions"]
    assert (outcome.exit, outcome.codes) == (0, set())


def test_a_router_that_lacks_one_of_the_tiers_apis_is_rolled_back(make_site):
    site = make_site(router_through=without_routes("/v1/messages"))
    site.configure('api = ["chat", "messages"]')
    outcome = site.promote()
    assert [(each["code"], each["api"]) for each in outcome.findings] == [
        ("route-broken", "messages")
    ]
    assert site.is_as_before()


@pytest.mark.parametrize("tier", ['api = "completions"', "", None])
def test_breaking_a_route_that_has_no_chat_is_undone(tier, site, sim):
    base = sim(through=NOT_CHAT)
    add_route(site, base.url, then_model="typo")
    if tier is not None:
        site.configure(rest=f'[tiers.base]\nbase_url = "{base.url}"\nroute = "base"\n{tier}')
    outcome = site.promote()
    assert (outcome.json["outcome"], outcome.codes) == ("rolled-back", {"other-route-broken"})
    assert (outcome.findings[0]["api"], site.is_as_before()) == ("completions", True)


def test_a_route_that_never_answered_is_not_checked_and_no_pass(make_site):
    async def down(scope, body):
        return Response(status_code=502) if body.get("model") == "heavy" else None

    outcome = make_site(router_through=intercepting(down)).promote()
    assert steps_of(outcome)["other routes"] == ("skipped", "not checked: heavy")
    assert (outcome.exit, outcome.codes) == (0, {"route-not-checked"})


def test_a_route_that_nothing_names_or_edits_gets_no_request(site, sim):
    add_route(site, (base := sim()).url, then_model="sim")
    steps = steps_of(site.promote())
    assert steps["other routes"] == ("pass", "heavy")
    assert (steps["more routes"], base.requests) == (("skipped", "not checked: base"), [])
