import hashlib
import json
import os
import pty
import stat
import subprocess
from pathlib import Path

import pytest
from starlette.responses import Response

from tests.conftest import PREFLIGHT
from tests.promote.conftest import CANDIDATE, LIVE, LOADED, rows
from tests.proxies import Cache, rewriting, without_routes

RULE = "[[rules]]\nwhen = { chunk = 16384 }\nrequires = { split = true }\nreason = 'scratch memory'"
COPY = f"cp {LIVE} {LOADED}"


def assert_refused(site, outcome, code, exit_code=1):
    assert (outcome.exit, outcome.codes, outcome.json["outcome"]) == (exit_code, {code}, "refused")
    assert site.is_as_before()
    assert json.loads(Path("evidence/fast/promotion.json").read_text()) == outcome.json


def assert_undone(site, outcome, code):
    assert (outcome.codes - {"routes-removed"}, outcome.json["outcome"]) == ({code}, "rolled-back")
    assert outcome.exit in (1, 3)
    assert site.is_as_before()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names_backends", "proof"), [(True, "api-base is"), (False, "counters moved")]
)
def test_a_promotion_installs_proves_and_leaves_a_receipt(names_backends, proof, make_site):
    site = make_site(names_backends)
    LIVE.chmod(0o640)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), LIVE.stat().st_gid)
    os.chown(LIVE, *owner)
    receipt = site.promote().json
    assert (receipt["outcome"], receipt["passed"]) == ("promoted", True)
    assert LIVE.read_text() == LOADED.read_text() == CANDIDATE.read_text()
    assert (stat.S_IMODE(LIVE.stat().st_mode), LIVE.stat().st_uid, LIVE.stat().st_gid) == (
        0o640,
        *owner,
    )
    assert receipt["old_digest"] == hashlib.sha256(site.old.encode()).hexdigest()
    assert receipt["final_digest"] == receipt["new_digest"] != receipt["old_digest"]
    assert proof in {step["name"]: step["detail"] for step in receipt["steps"]}["route"]
    assert Path("evidence/fast", receipt["evidence_run_id"], "preflight.json").exists()
    # The proof asks for a recall, a streamed call, an answer from a tool result, and a schema.
    assert [seen["streamed"] for seen in receipt["observations"]] == [False, True, False, False]


def test_evidence_that_verify_accepts_is_not_made_again(site, cli):
    run = cli("--tier", "fast", "--json").json
    assert site.promote().json["evidence_run_id"] == run["run_id"]


def test_old_evidence_is_not_trusted_where_a_restart_would_not_show(make_site, cli):
    site = make_site(through=without_routes("/metrics"))
    run = cli("--tier", "fast", "--json").json
    rehearsal = site.promote("--dry-run")
    assert (rehearsal.exit, rehearsal.json["evidence_run_id"] != run["run_id"]) == (0, True)
    site.fast.settings.faults = ("done-missing",)
    assert_refused(site, site.promote(), "gate-not-passed")


def test_a_dry_run_shows_the_diff_and_changes_nothing(site, cli):
    outcome = cli(
        "promote", "--tier", "fast", "--candidate", CANDIDATE, "--allow-simulated", "--dry-run"
    )
    assert (outcome.exit, site.is_as_before(), os.listdir("deploy")) == (0, True, ["router.yaml"])
    assert f"+    api_base: {site.fast.url}" in outcome.out
    assert not Path("evidence/fast/promotion.json").exists()


@pytest.mark.parametrize(
    ("tier", "code"),
    [
        ("experiment = true", "tier-is-experiment"),
        ("settings = { chunk = 16384 }", "rule-broken"),
        ("settings = { chunk = '16k', split = false }", "rule-broken"),
        ("address_from_router = 'http://host.docker.internal:1/v1'", "candidate-wrong-serve"),
    ],
)
def test_the_tiers_own_config_can_refuse_it(tier, code, site):
    site.configure(tier, rest=RULE)
    assert_refused(site, site.promote(), code)


def test_a_rule_works_in_one_direction(site):
    site.configure("settings = { chunk = 8192, split = true }", rest=RULE)
    assert site.promote().exit == 0


@pytest.mark.parametrize(
    ("row", "code"),
    [
        (("fast", "fast", "old-model"), "candidate-stale-model"),
        (("fast", "heavy", "sim"), "candidate-wrong-serve"),
    ],
)
def test_a_candidate_that_misses_the_serve_is_refused(row, code, site):
    site.propose((row[0], getattr(site, row[1]).url, row[2]))
    assert_refused(site, site.promote(), code)


def test_a_candidate_without_the_route_is_refused(site):
    site.propose(("quick", site.fast.url, "sim"))
    outcome = site.promote()
    assert (outcome.codes, site.is_as_before()) == (
        {"candidate-lacks-route", "routes-removed"},
        True,
    )


def test_a_candidate_that_is_not_yaml_is_refused_without_quoting_it(site):
    CANDIDATE.write_text("model_list:\n  - api_key: sk-hunter22: [")
    assert_refused(site, outcome := site.promote(), "candidate-invalid")
    assert "hunter22" not in outcome.out + outcome.err


@pytest.mark.parametrize(("model", "codes"), [("sim", set()), ("old", {"candidate-stale-model"})])
def test_toml_rows_are_read(model, codes, site):
    site.configure()
    config = Path("preflight.toml")
    config.write_text(
        config.read_text().replace('config = "deploy/router.yaml"', 'config = "r.toml"')
    )
    Path("r.toml").write_text("")
    url = site.fast.url.replace("127.0.0.1", "localhost").removesuffix("/v1")
    CANDIDATE.write_text(f'[[router.tiers]]\nid = "fast"\nbase_url = "{url}"\nmodel = "{model}"')
    assert site.promote("--dry-run").codes == codes


def test_a_serve_that_fails_the_gate_is_refused(site):
    site.fast.settings.faults = ("special-token-leak",)
    assert_refused(site, site.promote(), "gate-not-passed")


def test_the_simulator_is_refused_unless_allowed(site, cli):
    outcome = cli("promote", "--tier", "fast", "--candidate", CANDIDATE, "--yes", "--json")
    assert_refused(site, outcome, "evidence-simulated")


def test_a_tier_over_its_gpu_budget_is_refused(site):
    gpus = "[gpus.main]\ncapacity_mib = 32607\nreserve_mib = 6656"
    site.configure('gpu = "main"\nvram_mib = 18432', rest=gpus)
    assert_refused(site, site.promote("--used-mib", "main=30229"), "gpu-over-budget")


def test_with_no_terminal_and_no_yes_it_refuses(site):
    assert_refused(site, site.promote(yes=False), "confirmation-needed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "edit", "codes"),
    [("y", "", set()), ("", "", {"confirmation-refused"}), ("y", "# theirs\n", {"config-edited"})],
)
def test_a_person_is_asked_after_the_diff(answer, edit, codes, site):
    keyboard, terminal = pty.openpty()
    words = ["promote", "--tier", "fast", "--candidate", CANDIDATE, "--allow-simulated", "--json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*PREFLIGHT, *words], stdin=terminal, stdout=pipe, stderr=pipe
    ) as process:
        shown = b""
        while b"[y/N]" not in shown:
            chunk = process.stderr.read1()
            assert chunk, shown
            shown += chunk
        LIVE.write_text(site.old + edit)
        os.write(keyboard, f"{answer}\n".encode())
        receipt = json.loads(process.communicate()[0])
    os.close(keyboard)
    os.close(terminal)
    assert b"+    model: openai/sim" in shown
    assert {each["code"] for each in receipt["findings"]} == codes
    assert LIVE.read_text() == (site.old + edit if codes else CANDIDATE.read_text())


def test_a_router_that_can_prove_nothing_is_refused_ahead_unless_waived(make_site):
    site = make_site(names_backends=False, through=without_routes("/metrics"))
    assert_refused(site, site.promote(), "proof-unavailable")
    site.configure(router='waive_proof = "checked in the access log"')
    outcome = site.promote()
    assert (outcome.exit, outcome.json["outcome"]) == (0, "promoted")
    assert {each["waived"] for each in outcome.findings} == {"checked in the access log"}


@pytest.mark.slow
@pytest.mark.parametrize("names_backends", [True, False])
def test_a_promotion_that_a_fallback_answers_is_undone(names_backends, make_site):
    site = make_site(names_backends)
    site.propose(fallback="heavy")
    # The router is given a stale name in a way that the candidate does not show.
    site.configure(reload=["sh", "-c", f"sed s,openai/sim,openai/old, {LIVE} > {LOADED}"])
    assert_undone(site, site.promote(), "route-fell-back")


@pytest.mark.slow
def test_counters_that_other_traffic_moves_prove_nothing(make_site):
    scrapes = iter(range(1, 10**9, 1000))
    noisy = rewriting(
        r"(?m)^(vllm:generation_tokens_total) .*", lambda m: f"{m[1]} {next(scrapes)}"
    )
    site = make_site(names_backends=False, through=noisy)
    assert_undone(site, site.promote(), "route-unproven")


def test_an_unknown_format_relies_on_the_proof(site):
    CANDIDATE.write_text("upstream fast { server 127.0.0.1:1; }")
    site.configure(reload=["true"])
    outcome = site.promote()
    assert (outcome.codes, site.is_as_before()) == ({"candidate-unread", "route-fell-back"}, True)


@pytest.mark.slow
def test_sibling_replicas_are_tried_past(site, sim):
    site.propose(
        ("fast", sim().url, "sim"), ("fast", sim().url, "sim"), ("fast", site.fast.url, "sim")
    )
    receipt = site.promote().json
    assert receipt["outcome"] == "promoted"
    assert len(receipt["observations"]) > 2


@pytest.mark.slow
def test_a_replica_with_a_small_weight_is_promoted(site, sim):
    common = [("fast", sim().url, "sim", {"weight": weight}) for weight in (48, 47)]
    site.run_with(*common)
    site.propose(*common, ("fast", site.fast.url, "sim", {"weight": 0}))
    assert_refused(site, site.promote(), "candidate-wrong-serve")
    site.propose(*common, ("fast", site.fast.url, "sim", {"weight": 5}))
    receipt = site.promote().json
    assert receipt["outcome"] == "promoted"
    # Three equal rows would have been given 30 tries for a question.
    assert sum(seen["streamed"] for seen in receipt["observations"]) > 30


@pytest.mark.slow
def test_siblings_alone_are_no_proof(site, sim):
    sibling = sim().url
    swap = f"sed s,{site.fast.url},{sibling}, {LIVE} > {LOADED}"
    site.configure(f'replicas = ["{sibling}"]', reload=["sh", "-c", swap])
    assert_undone(site, outcome := site.promote(), "route-unproven")
    # Each basic question is tried 20 times, and the tool result and the schema once.
    assert len(outcome.json["observations"]) == 2 * 20 + 2


def test_breaking_another_tiers_route_is_undone(site):
    CANDIDATE.write_text(rows(("fast", site.fast.url, "sim"), ("heavy", site.heavy.url, "typo")))
    assert_undone(site, site.promote(), "other-route-broken")


@pytest.mark.slow
def test_a_router_that_does_not_come_up_is_undone(site):
    site.propose(unhealthy=True)
    assert_undone(site, site.promote(), "router-down")


def test_a_failed_reload_is_undone(site):
    site.configure(reload=["sh", "-c", f"! grep -q openai/sim {LIVE} && {COPY}"])
    assert_undone(site, site.promote(), "reload-failed")


@pytest.fixture
def tenant(host):
    """Answers with the status in the file `status`."""
    status = Path("status").resolve()
    status.write_text("200")

    async def app(scope, receive, send):
        await Response(status_code=int(status.read_text() or 200))(scope, receive, send)

    Path("started").write_text("monday")
    return f'[tenants.tts]\nhealth_url = "{host(app)}"\nstarted_command = ["cat", "started"]\n'


@pytest.mark.slow
def test_a_tenant_must_be_healthy_before_by_its_own_statuses(site, tenant):
    Path("status").write_text("404")
    site.configure(rest=tenant)
    assert_refused(site, site.promote(), "tenant-unhealthy")
    site.configure(rest=tenant + "statuses = [404]")
    assert site.promote().exit == 0


def test_a_tenant_whose_start_time_is_unknown_stops_it(site, tenant):
    Path("started").unlink()
    site.configure(rest=tenant)
    assert_refused(site, site.promote(), "tenant-unread", exit_code=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "code"),
    [
        ("echo tuesday > started", "tenant-restarted"),
        ("echo 503 > status; sleep 1; echo 200 > status", "tenant-disturbed"),
    ],
)
def test_harm_to_a_tenant_is_undone(harm, code, site, tenant):
    site.configure(rest=tenant, reload=["sh", "-c", f"{COPY}; {harm}"])
    assert_undone(site, site.promote(), code)


@pytest.mark.slow
def test_the_route_check_sees_a_router_that_has_drifted(site, cli):
    site.promote()
    assert cli("--tier", "fast", "--checks", "route").exit == 0
    LOADED.write_text(site.old)
    assert cli("--tier", "fast", "--checks", "route", "--json").causes == ["route-fell-back"]
    LOADED.write_text(rows())
    assert cli("--tier", "fast", "--checks", "route", "--json").causes == ["route-broken"]


def test_a_cache_does_not_hide_a_route_that_the_promotion_broke(make_site):
    site = make_site(router_through=Cache({}))
    CANDIDATE.write_text(rows(("fast", site.fast.url, "sim"), ("heavy", site.heavy.url, "typo")))
    assert_undone(site, site.promote(), "other-route-broken")


@pytest.mark.slow
def test_a_rollback_after_a_retried_promotion_brings_the_old_config_back(site):
    assert site.promote().exit == site.promote().exit == site.rollback().exit == 0
    assert site.is_as_before()
    assert site.rollback().codes == {"nothing-to-roll-back"}


def test_a_receipt_that_cannot_be_written_does_not_hide_the_promotion(site, cli):
    site.configure(reload=["sh", "-c", f"{COPY}; rm -r evidence; touch evidence"])
    words = ["--tier", "fast", "--candidate", CANDIDATE, "--allow-simulated", "--yes"]
    outcome = cli("promote", *words, "--output", "evidence/copy.json")
    assert (outcome.exit, LOADED.read_text()) == (3, CANDIDATE.read_text())
    assert "receipt-unwritten" in outcome.out
    assert "The new config is live." in outcome.out
