"""A tier's clients are tried through the router once its route leads to the serve."""

import pytest

from tests.agents.test_sessions import editing


@pytest.mark.slow
def test_a_route_that_is_new_does_not_fail_the_tiers_clients(site):
    site.configure('clients = ["langchain"]\nneedle_ctx = 1024')
    site.run_with()
    gated = site.cli("--tier=fast", "--json")
    assert (gated.exit, gated.codes) == (0, {"client-not-routed"})
    assert site.promote().exit == 0


@pytest.mark.slow
def test_a_switch_that_breaks_a_client_is_undone(make_site):
    def drop_early_results(body, _):
        for message in body.get("messages", [])[:-4]:
            if message["role"] == "tool":
                message["content"] = ""

    site = make_site(router_through=editing(drop_early_results))
    site.configure('clients = ["langchain"]\nneedle_ctx = 1024')
    outcome = site.promote()
    assert (outcome.exit, outcome.json["outcome"]) == (1, "rolled-back")
    assert "client-broken-by-router" in outcome.codes
    assert site.is_as_before()
