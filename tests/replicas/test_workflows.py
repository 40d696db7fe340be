"""Replicas in verify, promote, nights and reports."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from preflight import simulate
from tests.conftest import write_config
from tests.live.servers import free_port
from tests.promote.conftest import LIVE, LOADED, make_site, rows, site

from .conftest import QUICK, listing, message, verdicts

__all__ = ["make_site", "site"]
VERIFY = ("verify", "--allow-simulated", "--json")
NIGHT = 'nightly_checks = ["smoke"]\n'


@pytest.mark.slow
def test_a_replica_that_joined_or_changed_makes_evidence_stale(fleet, cli, sim):
    assert (cli().exit, cli(*VERIFY).exit) == (0, 0)
    write_config(fleet[0].url, QUICK + listing(fleet[1]))
    assert cli(*VERIFY).exit == 0

    write_config(fleet[0].url, QUICK + listing(*fleet[1:], new := sim()))
    fleet[2].settings.version = "0.2.0"
    outcome = cli(*VERIFY)
    assert (outcome.exit, outcome.codes) == (1, {"replica-joined", "serve-version-changed"})
    assert message(outcome, "replica-joined").startswith(new.url)
    assert message(outcome, "serve-version-changed").startswith(fleet[2].url)


@pytest.mark.slow
def test_a_replica_that_restarted_makes_evidence_stale(sim, cli):

    with simulate(port=(port := free_port())) as url:
        write_config(sim().url, QUICK + listing(url))
        assert cli().exit == 0
    assert cli(*VERIFY).codes == {"unreachable"}
    with simulate(port=port):
        assert message(cli(*VERIFY), "serve-restarted").startswith(url)


@pytest.mark.slow
def test_evidence_of_one_serve_or_of_a_subset_does_not_cover_the_set(fleet, cli):
    assert cli("--replica", fleet[1].url).exit == 0
    assert cli(*VERIFY).codes == {"evidence-weaker"}
    assert cli(*VERIFY, "--replica", fleet[1].url).exit == 0
    assert cli(*VERIFY, "--replica", fleet[2].url).codes == {"evidence-weaker"}
    write_config(fleet[0].url, QUICK)
    assert cli().exit == 0
    write_config(fleet[0].url, QUICK + listing(fleet[1]))
    assert cli(*VERIFY).codes == {"replica-joined"}


@pytest.mark.slow
def test_a_pass_of_a_subset_hides_no_failure_and_is_no_baseline(fleet, cli):
    fleet[2].settings.faults = ("nan-exclamations",)
    assert (cli().exit, cli("--replica", fleet[0].url).exit) == (1, 0)
    cli("report", "--textfile", "m.prom")
    assert 'preflight_passed{kind="preflight",tier="fast"} 0.0' in Path("m.prom").read_text()
    assert "has no passing run" in cli("baseline").err


def test_a_subset_cannot_leave_out_a_replica_that_the_candidate_adds(site, sim):
    site.configure(listing(bad := sim("nan-exclamations")))
    site.propose(("fast", site.fast.url, "sim"), ("fast", bad.url, "sim"))
    outcome = site.promote("--replica", site.fast.url)
    assert (outcome.exit, site.is_as_before()) == (1, True)
    assert "replicas-unchecked" in message(outcome, "gate-not-passed")


@pytest.mark.slow
def test_a_new_demand_to_match_needs_new_evidence(fleet, cli):
    assert cli().exit == 0
    write_config(fleet[0].url, QUICK + listing(*fleet[1:]) + 'replicas_must_match = "version"')
    assert cli(*VERIFY).codes == {"evidence-weaker"}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["listed", "in the candidate"])
def test_a_bad_replica_refuses_a_promotion(site, sim, how):
    bad = sim("nan-exclamations")
    site.configure(listing(bad) if how == "listed" else 'replicas_from = "router"')
    site.propose(("fast", site.fast.url, "sim"), ("fast", bad.url, "sim"))
    outcome = site.promote()
    assert (outcome.exit, outcome.json["outcome"], site.is_as_before()) == (1, "refused", True)
    assert bad.url in message(outcome, "gate-not-passed")
    bad.settings.faults = ()
    assert site.promote().json["outcome"] == "promoted"


@pytest.mark.slow
def test_a_promotion_names_the_unlisted_replicas_that_have_traffic_already(site, sim):
    site.run_with(live := ("fast", (other := sim()).url, "sim"))
    site.propose(("fast", site.fast.url, "sim"), live)
    assert other.url in message(site.promote(), "replicas-unchecked")


@pytest.mark.slow
def test_the_route_check_names_the_bad_replica_and_no_other(site, sim, cli):
    bad = sim("tool-markup-leak")
    site.configure(listing(bad))
    for path in (LIVE, LOADED):
        path.write_text(rows(("fast", site.fast.url, "sim"), ("fast", bad.url, "sim")))
    route = ("--tier", "fast", "--checks", "route", "--json")
    outcome = cli(*route)
    assert (outcome.exit, verdicts(outcome)) == (1, {site.fast.url: "pass", bad.url: "fail"})
    bad.settings.faults = ()
    assert "reaches this serve" in cli(*route).result("route")["detail"]

    LOADED.write_text(site.old)
    outcome = cli(*route)
    assert (outcome.exit, outcome.causes) == (1, ["route-fell-back"])
    assert set(verdicts(outcome).values()) == {"pass"}


@pytest.mark.slow
def test_nights_say_which_replica_and_since_when(fleet, cli):
    def night(*flags):
        [told] = cli("nightly", "--json", *flags).json["tiers"]
        keys = ("kind", "subject", "replica", "since_run_id")
        return told, [tuple(each[key] for key in keys) for each in told["changes"]]

    write_config(fleet[0].url, NIGHT + listing(*fleet[1:]))
    assert night()[1] == []
    fleet[1].settings.faults = ("special-token-leak",)
    first, _ = night()
    fleet[2].settings.faults = ("special-token-leak",)
    second, changes = night("--markdown", "n.md")
    assert [each for each in changes if each[1] == "smoke"] == [
        ("failing", "smoke", fleet[1].url, first["run_id"]),
        ("failing", "smoke", fleet[2].url, second["run_id"]),
    ]
    assert f"smoke on {fleet[2].url}" in Path("n.md").read_text()
    assert cli("report", "--html", "r.html").exit == 0
    assert "It has been so since" in Path("r.html").read_text()

    fleet[1].settings.faults = fleet[2].settings.faults = ()
    fleet[2].settings.version = "0.2.0"
    changes = {each[:3] for each in night()[1]}
    assert {("fixed", "smoke", fleet[1].url), ("serve", "engine version", fleet[2].url)} <= changes
    write_config(fleet[0].url, NIGHT + listing(fleet[1]))
    assert [each[:3] for each in night()[1] if each[0] == "serve"] == [
        ("serve", "number of replicas", None)
    ]


@pytest.mark.slow
def test_every_report_carries_the_replica(fleet, cli):
    bad = fleet[1]
    bad.settings.faults = ("tool-markup-leak",)
    out = cli("--html", "r.html", "--junit", "r.xml", "--textfile", "r.prom").out
    lines = [line.split() for line in out.splitlines()]
    assert [bad.url, "PASS", "FAIL"] in lines
    assert ["2", "healthy", "replicas", "PASS", "PASS"] in lines

    opening = Path("r.html").read_text().split("<section>")[1]
    assert "1 of 3 replicas did not pass" in opening
    assert (f"Where: {bad.url}." in opening, "new in this run" in opening) == (True, True)
    failed = ElementTree.parse("r.xml").findall(".//testcase[failure]")
    assert (f"fast.preflight {bad.url}", "tools") in [
        (case.get("classname"), case.get("name")) for case in failed
    ]
    metrics = Path("r.prom").read_text()
    for serve, value in zip(fleet, "101", strict=True):
        labels = f'kind="preflight",replica="{serve.url}",tier="fast"'
        assert f"preflight_replica_passed{{{labels}}} {value}" in metrics
