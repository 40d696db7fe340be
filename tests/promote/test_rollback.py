"""A rollback exits 0 only if the old serves have the traffic again."""

import pytest
import yaml
from starlette.responses import JSONResponse, Response

from tests.proxies import intercepting

from .conftest import CANDIDATE, LIVE, LOADED, rows

INCLUDED = LIVE.with_name("more.yaml")


def ending(outcome):
    return outcome.exit, outcome.json["outcome"], outcome.codes


@pytest.fixture
def old(sim):
    """Return a serve that answers every request with the status in `refusal`, once that is set."""

    async def refuse(scope, body):
        return serve.refusal and Response(status_code=serve.refusal)

    serve = sim(through=intercepting(refuse))
    serve.refusal = None
    return serve


@pytest.mark.slow
@pytest.mark.parametrize("is_one_of_two", [False, True])
def test_an_old_serve_that_is_down_is_refused_ahead(is_one_of_two, site, old):
    site.run_with(("fast", old.url, "sim"), *[("fast", site.heavy.url, "big")] * is_one_of_two)
    assert site.promote().exit == site.rollback("--dry-run").exit == 0
    old.refusal, written = 502, LIVE.stat().st_mtime_ns
    assert ending(site.rollback()) == (1, "refused", {"old-serve-down"})
    assert LIVE.stat().st_mtime_ns == written
    old.refusal = None
    assert (ending(site.rollback()), site.is_as_before()) == ((0, "rolled-back", set()), True)


@pytest.mark.slow
def test_force_goes_ahead_and_says_that_the_route_is_broken(site, old):
    site.run_with(("fast", old.url, "sim"))
    site.promote()
    old.refusal = 502
    assert ending(site.rollback("--force")) == (1, "rolled-back", {"route-broken"})
    assert site.is_as_before()


@pytest.mark.slow
@pytest.mark.parametrize("refusal_before", [None, 401])
def test_a_rollback_that_breaks_the_route_is_taken_back(refusal_before, site, old):
    site.run_with(("fast", old.url, "sim"))
    old.refusal = refusal_before
    site.promote()
    # The router may hold a key that we don't, so only the router can show that it is refused.
    old.refusal = 401
    assert ending(site.rollback()) == (1, "refused", {"route-broken"})
    assert LIVE.read_text() == LOADED.read_text() == CANDIDATE.read_text()
    old.refusal = None
    assert (site.rollback().exit, site.is_as_before()) == (0, True)


@pytest.mark.slow
def test_a_route_that_the_promotion_added_goes_with_it(site):
    site.run_with()
    site.promote()
    assert (ending(site.rollback()), site.is_as_before()) == ((0, "rolled-back", set()), True)


@pytest.fixture
def with_include(site):
    """Promote once, so that the journal knows the included file, whose text is returned."""
    INCLUDED.write_text(rows(("fast", site.fast.url, "sim"), ("extra", site.heavy.url, "big")))
    site.run_with(include=[INCLUDED.name])
    CANDIDATE.write_text(site.old)
    assert site.promote().exit == 0
    return INCLUDED.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("route", ["fast", "extra"])
def test_an_include_that_keeps_traffic_on_the_new_serve_fails(route, site, with_include, sim):
    new = sim(model="big") if route == "extra" else sim()
    replaced = site.heavy if route == "extra" else site.fast
    INCLUDED.write_text(with_include.replace(replaced.url, new.url))
    site.fast = new if route == "fast" else site.fast
    site.configure(rest=f'[tiers.extra]\nbase_url = "{new.url}"\nchecks = ["smoke"]')
    assert site.promote().exit == 0
    outcome = site.rollback()
    assert ending(outcome) == (1, "refused", {"include-not-restored"})
    assert f"{route!r} at {new.url}" in outcome.findings[0]["message"]
    INCLUDED.write_text(with_include)
    assert ending(site.rollback()) == (0, "rolled-back", set())


@pytest.mark.slow
def test_an_include_that_was_edited_before_the_first_promotion(make_site, old):
    async def listing(scope, body):
        loaded = yaml.safe_load(rows(("fast", old.url, "sim")))["model_list"]
        is_listed = scope["path"] == "/model/info" and "reloaded" not in LOADED.read_text()
        return JSONResponse({"data": loaded}) if is_listed else None

    site = make_site(router_through=intercepting(listing))
    site.configure(reload=["sh", "-c", f"echo '# reloaded' >> {LOADED}"])
    site.run_with(include=[INCLUDED.name])
    CANDIDATE.write_text(site.old)
    INCLUDED.write_text(rows(("fast", site.fast.url, "sim")))
    assert site.promote().exit == 0
    assert ending(site.rollback()) == (1, "refused", {"include-not-restored"})
    INCLUDED.write_text(rows(("fast", old.url, "sim")))
    old.refusal = 502
    assert ending(site.rollback()) == (1, "refused", {"old-serve-down"})
    old.refusal = None
    assert ending(site.rollback()) == (0, "rolled-back", set())


@pytest.mark.slow
def test_a_route_that_moved_out_of_an_include_is_not_lost(site, with_include):
    INCLUDED.write_text(rows(("fast", site.fast.url, "sim")))
    site.propose(("extra", site.heavy.url, "big"), include=[INCLUDED.name])
    assert site.promote().exit == 0
    assert ending(site.rollback()) == (1, "refused", {"include-not-restored"})
    assert ending(site.rollback("--force")) == (1, "rolled-back", {"include-not-restored"})
