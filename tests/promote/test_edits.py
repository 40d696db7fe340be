"""Whatever a candidate adds, edits or drops is checked, and not only the promoted serve's row."""

import pytest
import yaml
from starlette.responses import JSONResponse

from tests.proxies import intercepting, without_routes

from .conftest import CANDIDATE, LIVE, LOADED
from .test_promote import assert_refused, assert_undone

KEY = "sk-of-this-test"
SMOKE = 'checks = ["smoke"]'


def own_row(site):
    return "fast", site.fast.url, "sim"


def tier_for(serve, route, more=""):
    return f'[tiers.{route}]\nbase_url = "{serve.url}"\nroute = "{route}"\n{SMOKE}\n{more}'


@pytest.mark.slow
@pytest.mark.parametrize("route", ["fast", "extra"])
def test_a_serve_that_the_candidate_adds_is_gated_though_no_tier_lists_it(route, site, sim):
    added = sim(context=2048)
    site.propose(own_row(site), (route, added.url, "sim"))
    assert site.promote("--dry-run").exit == 0
    added.settings.faults, added.settings.version = ("special-token-leak",), "0.2.0"
    assert_refused(site, outcome := site.promote(), "gate-not-passed")
    assert added.url in outcome.findings[0]["message"]


@pytest.mark.slow
def test_an_added_embeddings_serve_needs_no_mode(site, sim):
    text_apis = ("chat/completions", "completions", "responses", "messages")
    added = sim(through=without_routes(*(f"/v1/{path}" for path in text_apis)))
    site.propose(own_row(site), ("extra", added.url, "sim"))
    assert site.promote("--dry-run").exit == 0
    added.settings.faults = ("embed-index-restarts",)
    assert_refused(site, outcome := site.promote(), "gate-not-passed")
    assert "index-wrong" in outcome.findings[0]["message"]


@pytest.mark.slow
def test_a_replica_of_another_tier_gets_that_tiers_checks(site, sim, cli):
    first, added = sim(), sim("schema-ignored")
    site.run_with(extra := ("extra", first.url, "sim"))
    site.propose(own_row(site), extra, ("extra", added.url, "sim"))
    site.configure(rest=tier_for(first, "extra"))
    assert site.promote("--dry-run").exit == 0
    site.configure(rest=tier_for(first, "extra").replace("smoke", "json"))
    assert_refused(site, site.promote(), "gate-not-passed")
    # That run says nothing of the serve that has the route's traffic.
    assert cli("verify", "--tier", "extra", "--json").codes == {"evidence-missing"}


@pytest.mark.slow
def test_an_experiment_does_not_go_live_with_another_tier(site, sim):
    site.propose(own_row(site), ("extra", (added := sim()).url, "sim"))
    site.configure(rest=tier_for(added, "extra"))
    assert site.promote("--dry-run").exit == 0
    site.configure(rest=tier_for(added, "extra", "experiment = true"))
    assert_refused(site, site.promote(), "tier-is-experiment")


@pytest.mark.slow
def test_a_serve_whose_address_is_unknown_here_is_no_pass(site, sim, monkeypatch):
    site.propose(own_row(site), ("extra", "os.environ/EXTRA_URL", "sim"))
    monkeypatch.setenv("EXTRA_URL", sim(context=2048).url)
    assert site.promote("--dry-run").exit == 0
    monkeypatch.delenv("EXTRA_URL")
    assert_refused(site, site.promote(), "serve-not-gated", exit_code=3)
    site.configure(router='waive_proof = "gated on its own host"')
    assert site.promote("--dry-run").exit == 0


@pytest.mark.slow
def test_a_serve_behind_another_provider_is_gated_too(site, sim):
    def propose(serve):
        site.propose(own_row(site), ("extra", serve.url, "sim", {"model": "nvidia_nim/sim"}))

    propose(added := sim(context=2048))
    assert site.promote("--dry-run").exit == 0
    added.settings.faults = ("special-token-leak",)
    assert_refused(site, site.promote(), "gate-not-passed")
    propose(sim(through=without_routes("/v1/models")))
    assert_refused(site, site.promote(), "serve-not-gated", exit_code=3)


def test_a_candidate_cannot_have_a_variable_sent_to_a_new_host(site, host, monkeypatch):
    keys = []

    async def app(scope, receive, send):
        keys.append(dict(scope["headers"]).get(b"authorization"))
        await JSONResponse({}, 401)(scope, receive, send)

    monkeypatch.setenv("PRIVATE", KEY)
    url = host(app, host="127.0.0.2")
    site.propose(own_row(site), ("extra", url, "sim", {"api_key": "os.environ/PRIVATE"}))
    assert_refused(site, site.promote(), "gate-not-passed", exit_code=3)
    assert set(keys) == {None}


@pytest.mark.slow
@pytest.mark.parametrize("lists_models_to_anyone", [False, True])
def test_a_mistyped_key_of_another_route_does_not_stay(lists_models_to_anyone, site, sim):
    async def open_list(scope, body):
        return JSONResponse({"data": [{"id": "sim"}]}) if scope["path"] == "/v1/models" else None

    through = intercepting(open_list) if lists_models_to_anyone else lambda app: app
    keyed = ("keyed", sim(api_key=KEY, through=through).url, "sim")
    site.run_with((*keyed, {"api_key": KEY}))
    site.propose(own_row(site), (*keyed, {"api_key": f"{KEY}x"}))
    outcome = site.promote()
    if lists_models_to_anyone:
        assert_undone(site, outcome, "other-route-broken")
    else:
        assert_refused(site, outcome, "row-broken")
    assert KEY not in outcome.out + outcome.err
    site.propose(own_row(site), (*keyed, {"api_key": KEY, "timeout": 60}))
    assert site.promote().json["outcome"] == "promoted"


@pytest.mark.slow
def test_an_edited_row_is_tried_among_its_replicas(site, sim):
    common, rare = ("extra", sim().url, "sim", {"weight": 9}), sim().url
    site.run_with(common, ("extra", rare, "sim", {"weight": 1}))
    site.propose(own_row(site), common, ("extra", rare, "typo", {"weight": 1}))
    assert_undone(site, site.promote(), "row-broken")
    site.propose(own_row(site), common, ("extra", rare, "sim", {"weight": 2}))
    assert site.promote().json["outcome"] == "promoted"


@pytest.mark.slow
def test_a_new_route_to_a_live_serve_is_tried(site):
    site.propose(own_row(site), ("extra", site.heavy.url.removesuffix("/v1"), "big"))
    assert_undone(site, site.promote(), "row-broken")
    site.propose(own_row(site), ("extra", site.heavy.url, "big"))
    assert site.promote().json["outcome"] == "promoted"


def test_a_row_that_no_check_can_ask_is_no_pass(site):
    site.propose(own_row(site), ("extra", site.heavy.url, "big"))
    assert site.promote("--dry-run").exit == 0
    tables = yaml.safe_load(CANDIDATE.read_text())
    tables["model_list"][1]["model_info"] = {"mode": "audio_speech"}
    CANDIDATE.write_text(yaml.safe_dump(tables))
    assert_refused(site, site.promote(), "row-not-tried", exit_code=3)


@pytest.mark.slow
def test_a_route_is_dropped_only_by_name(site):
    site.run_with(*((name, site.heavy.url, "big") for name in ("fast", "one", "two")))
    assert_refused(site, site.promote(), "routes-removed")
    outcome = site.promote("--remove-route", "one")
    assert (outcome.exit, outcome.findings[0]["message"].endswith("has: two")) == (1, True)
    outcome = site.promote("--remove-route", "one", "--remove-route", "two")
    assert (outcome.exit, LOADED.read_text()) == (0, CANDIDATE.read_text())


@pytest.mark.slow
def test_the_routers_own_list_shows_a_route_that_no_file_does(make_site):
    async def listing(scope, body):
        names = ["fast", "heavy"] + ["stored"] * ("dropped" not in LOADED.read_text())
        page = JSONResponse({"data": [{"id": name} for name in names]})
        return page if scope["path"] == "/v1/models" else None

    site = make_site(router_through=intercepting(listing))
    site.propose(dropped=True)
    outcome = site.promote()
    assert (outcome.exit, outcome.codes, LIVE.read_text()) == (1, {"routes-removed"}, site.old)
    assert site.promote("--remove-route", "stored").exit == 0
