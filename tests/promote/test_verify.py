import json
from pathlib import Path

import pytest

from preflight.evidence.run import Run
from preflight.evidence.store import Store
from tests.conftest import write_config
from tests.proxies import rewriting, without_routes

TIER = 'checks = ["smoke", "needle"]\nneedle_ctx = "2k"\n'


@pytest.fixture
def serve(sim):
    write_config((serve := sim()).url, TIER)
    return serve


@pytest.fixture
def verify(cli):
    def run(*flags, simulated=True):
        outcome = cli(
            "verify", "--tier", "fast", "--json", *["--allow-simulated"] * simulated, *flags
        )
        assert (outcome.exit == 0) == (not outcome.codes)
        return outcome.codes

    return run


def edit_evidence(change):
    for path in Path("evidence").rglob("preflight.json"):
        change(run := json.loads(path.read_text()))
        path.write_text(json.dumps(run))


@pytest.mark.parametrize("flags", [[], ["--needle-ctx", "4k"], ["--checks", "smoke,needle,json"]])
def test_a_run_at_the_tiers_settings_or_harder_is_accepted(flags, serve, cli, verify):
    cli(*flags)
    assert verify() == set()


@pytest.mark.parametrize(
    "flags", [["--needle-ctx", "1k"], ["--checks", "smoke"], ["--thinking-mode", "disabled"]]
)
def test_an_easier_run_is_no_evidence_and_does_not_hide_a_full_one(flags, serve, cli, verify):
    cli(*flags)
    assert verify() == {"evidence-weaker"}
    cli()
    cli(*flags)
    assert verify() == set()


def test_a_waiver_that_the_tier_has_dropped_makes_a_run_easier(serve, cli, verify):
    write_config(serve.url, TIER + 'waive.done-missing = "for now"')
    cli()
    write_config(serve.url, TIER)
    assert verify() == {"evidence-weaker"}


def test_no_run(serve, verify):
    assert verify() == {"evidence-missing"}


def test_the_simulator(serve, cli, verify):
    cli()
    assert verify(simulated=False) == {"evidence-simulated"}


def test_the_verdict_is_worked_out_again(serve, cli, verify):
    serve.settings.faults = ("done-missing",)
    cli()

    def claim_a_pass(run):
        for holder in [run, *run["results"]]:
            holder.update(passed=True, verdict="pass", status="pass")

    edit_evidence(claim_a_pass)
    assert verify() == {"evidence-not-passing"}


def test_a_later_failure_of_any_check(serve, cli, verify):
    passing = Path("evidence/fast", cli("--json").json["run_id"], "preflight.json")
    serve.settings.faults = ("schema-ignored",)
    cli("--checks", "json")
    assert verify() == verify("--evidence", passing) == {"later-run-failed"}
    cli()
    assert verify() == set()


def test_a_later_run_that_has_not_finished(serve, cli, verify):
    cli()
    Store(Path("evidence")).begin(
        Run(tier="fast", base_url=serve.url, model=None, checks=[], seed=1)
    )
    assert verify() == {"later-run-unfinished"}


def test_a_damaged_later_run_counts_and_an_earlier_one_does_not(serve, cli, verify):
    cli()
    Path("evidence/fast", cli("--json").json["run_id"], "preflight.json").write_text("{")
    assert verify() == {"evidence-unreadable"}
    cli()
    assert verify() == set()


@pytest.mark.parametrize(
    ("year", "code"), [("2001", "evidence-stale"), ("2999", "evidence-from-the-future")]
)
def test_age(year, code, serve, cli, verify):
    cli()
    edit_evidence(lambda run: run.update(finished_at=year + run["finished_at"][4:]))
    assert verify() == {code}


@pytest.mark.parametrize(
    ("setting", "value", "code"),
    [
        ("version", "0.2.0", "serve-version-changed"),
        ("model", "other", "serve-model-changed"),
        ("context", 8192, "serve-context-changed"),
    ],
)
def test_a_changed_serve(setting, value, code, serve, cli, verify):
    cli()
    setattr(serve.settings, setting, value)
    assert verify() == {code}


@pytest.mark.parametrize(
    ("pattern", "code"),
    [
        (r"(?<=vllm-0\.1\.0-)sim", "serve-fingerprint-changed"),
        (r"(?<=\nprocess_start_time_seconds ).*", "serve-restarted"),
    ],
)
def test_a_relaunched_serve(pattern, code, sim, cli, verify):
    launch = ["1"]
    write_config(sim(through=rewriting(pattern, lambda _: launch[0])).url, TIER)
    cli()
    launch[0] = "2"
    assert verify() == {code}


def test_a_serve_with_no_start_time_is_gated_again(sim, cli, verify):
    write_config((serve := sim(through=without_routes("/metrics"))).url, TIER)
    run = cli("--json").json
    again = cli("verify", "--allow-simulated", "--json")
    assert (again.exit, "restart-unknown" in again.codes) == (0, False)
    assert again.json["evidence_run_id"] != run["run_id"]
    serve.settings.faults = ("done-missing",)
    assert verify() == {"evidence-not-passing"}


def test_another_url(serve, sim, cli, verify):
    cli()
    write_config(sim().url, TIER)
    assert verify() == {"serve-url-changed"}


def test_a_serve_that_no_longer_answers_is_inconclusive(serve, cli):
    cli()
    serve.settings.faults = ("resets",)
    outcome = cli("verify", "--allow-simulated", "--json")
    assert (outcome.exit, outcome.codes) == (3, {"connection-lost"})


def test_the_deadline_bounds_a_serve_that_has_begun_to_hang(serve, cli, verify):
    cli()
    serve.settings.faults = ("hangs",)
    assert verify("--deadline", 0.3) == {"out-of-time"}


def test_another_template_is_another_serve(serve, cli, verify):
    cli()
    serve.settings.faults = ("template-changed",)
    assert verify() == {"serve-template-changed"}


def test_other_headers_were_not_checked(serve, cli, verify):
    cli()
    write_config(serve.url, TIER + 'headers.X-Adapter = "b"')
    assert verify() == {"evidence-weaker"}


@pytest.mark.parametrize("verdict", ["fail", "inconclusive"])
def test_a_file_that_says_it_did_not_pass_is_believed(verdict, serve, cli, verify):
    cli()
    edit_evidence(lambda run: run.update(verdict=verdict))
    assert verify() == {"evidence-not-passing"}
