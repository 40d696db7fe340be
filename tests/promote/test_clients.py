"""A tier that names clients can be promoted, although its route does not lead to it yet."""

import pytest


@pytest.mark.slow
def test_a_route_that_is_new_does_not_fail_the_tiers_clients(site):
    site.configure('clients = ["langchain"]\nneedle_ctx = 1024')
    site.run_with()
    gated = site.cli("--tier=fast", "--json")
    assert (gated.exit, gated.codes) == (0, {"client-not-routed"})
    assert site.promote().exit == 0
