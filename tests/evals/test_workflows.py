import json
from pathlib import Path

import pytest

from tests.conftest import write_config
from tests.nightly.conftest import nights  # noqa: F401
from tests.promote.conftest import make_site  # noqa: F401
from tests.replicas.conftest import listing, message

from .conftest import Mortal, Swappable, other_weights, sums, write_rows, wrong_on

SUITES = 'suites = ["drift", "c.jsonl"]\nsamples = 8\nmax_drop = 0.4\n'
# A spread of logprobs that drifts by about twice the limit.
NEAR = 0.25


@pytest.fixture
def watched(nights, sim, swap):  # noqa: F811
    nights.serve = sim(through=swap)
    nights.configure(SUITES)
    return nights


@pytest.fixture
def site(make_site, swap):  # noqa: F811
    return make_site(through=swap)


def causes(night):
    return [each["finding"]["code"] for each in night["causes"]]


@pytest.mark.slow
def test_at_night_only_undeclared_drift_is_an_alarm(watched, swap, cli):
    # No baseline is pinned, so the first night that passes records the reference.
    assert (watched()["verdict"], watched.codes) == ("pass", set())
    assert (watched()["statuses"]["drift"], watched.codes) == ("pass", set())

    swap.wrappers = [other_weights()]
    assert (causes(watched()), watched.exit) == (["drift-undeclared"], 1)

    watched.serve.settings.version = "0.2.0"
    night = watched()
    assert (watched.exit, "model-changed" in night["warnings"]) == (0, True)
    assert [each["verdict"] for each in night["suites"]] == ["pass"]

    cli("baseline")
    assert (watched()["suites"], watched.last["warnings"], watched.exit) == ([], [], 0)


@pytest.mark.slow
def test_a_declared_change_that_is_worse_fails_the_night(watched, swap, cli):
    watched.configure(SUITES.replace("8", "12"))
    write_rows("c.jsonl", sums(12))
    watched()
    cli("baseline")
    watched.configure(f'{SUITES}settings.quantization = "q2"\nnightly_checks = ["drift"]')
    swap.wrappers = [other_weights(), wrong_on(1)]
    assert (watched()["verdict"], "suite-worse" in watched.codes) == ("fail", True)
    assert "No <b>idea</b>." in cli("report", "--show-prompts").out
    assert "idea" not in cli("report").out


@pytest.mark.slow
def test_a_harmless_version_bump_excuses_no_later_drift(watched, swap, cli):
    watched.configure(f'{SUITES}nightly_checks = ["drift"]')
    watched()
    watched.serve.settings.version = "0.2.0"
    assert (watched()["statuses"], watched.exit) == ({"drift": "pass"}, 0)
    swap.wrappers = [other_weights()]
    assert (causes(watched()), watched.exit) == (["drift-undeclared"], 1)
    assert causes(watched()) == ["drift-undeclared"]


@pytest.mark.slow
def test_a_declared_change_excuses_only_its_own_drift(watched, swap):
    watched.configure('suites = ["drift"]\nsamples = 8\nnightly_checks = ["drift"]')
    watched()
    watched.serve.settings.version, swap.wrappers = "0.2.0", [other_weights()]
    for _ in range(2):
        assert (watched()["warnings"], watched.exit) == (["model-changed"], 0)
    swap.wrappers = [other_weights(3)]
    assert (causes(watched()), watched.exit) == (["drift-undeclared"], 1)


@pytest.mark.slow
def test_a_changed_model_is_no_pass_on_a_suite_that_the_reference_lacks(watched, swap):
    watched.configure('suites = ["drift"]\nsamples = 8\nnightly_checks = ["drift"]')
    assert watched()["verdict"] == "pass"
    watched.configure(f'{SUITES}nightly_checks = ["drift"]\nsettings.quantization = "fp8"')
    swap.wrappers = [other_weights()]
    assert (watched()["verdict"], watched.codes) == ("inconclusive", {"reference-missing"})


def test_a_failing_night_records_no_reference(watched):
    assert watched("nan-exclamations")["verdict"] == "fail"
    assert not [*Path("evidence").rglob("reference.json")]


@pytest.mark.slow
def test_after_an_upgrade_every_replica_is_graded(watched, sim, swap):
    second = sim(through=(second_swap := Swappable()))
    watched.configure(f'{SUITES}nightly_checks = ["drift"]\n{listing(second)}')
    watched()
    watched.serve.settings.version = second.settings.version = "0.2.0"
    swap.wrappers, second_swap.wrappers = [other_weights()], [other_weights(), wrong_on(1)]
    graded = {suite["replica"]: suite["verdict"] for suite in watched()["suites"]}
    assert (graded, watched.exit) == ({watched.serve.url: "pass", second.url: "fail"}, 1)
    [worse] = [found for found in watched.last["findings"] if found["code"] == "suite-worse"]
    assert worse["message"].startswith(second.url)


@pytest.mark.slow
def test_the_check_needs_a_reference_and_finds_it_in_any_evidence_folder(sim, cli, swap):
    write_config(sim(through=swap).url, f'{SUITES}checks = ["smoke"]')
    there = ("--evidence-dir", "there", "--json")
    assert cli("--checks", "drift", *there).codes == {"not-applicable"}
    cli(*there)
    swap.wrappers = [Mortal(9)]
    assert "nothing was pinned" in cli("baseline", *there).err
    swap.wrappers = []
    assert cli("baseline", *there).exit == 0
    assert cli("--checks", "drift", *there).result("drift")["metrics"]["changed"] is False
    next(Path("there").glob("fast/*/reference.json")).write_text("{")
    assert cli("--checks", "drift", *there).codes == {"drift-unknown"}


def test_a_pin_of_another_serves_run_takes_no_reference(sim, cli, swap):
    write_config((serve := sim()).url, f'{SUITES}checks = ["smoke"]')
    cli("--tier", "fast")
    serve.settings.version = "0.2.0"
    outcome = cli("baseline", "--json")
    assert (outcome.exit, outcome.json["has_reference"]) == (0, False)
    assert "the reference stays as it was" in outcome.err


@pytest.mark.slow
def test_a_promotion_keeps_the_reference_and_a_rollback_takes_it_back(site, cli):
    site.configure(SUITES)
    drift = ("--tier", "fast", "--checks", "drift", "--json")
    assert site.promote("--dry-run").exit == 0
    assert cli(*drift).codes == {"not-applicable"}
    assert site.promote().json["outcome"] == "promoted"
    assert cli(*drift).exit == 0
    assert site.rollback().exit == 0
    assert cli(*drift).codes == {"not-applicable"}


def assert_refused(site, code, words=""):
    outcome = site.promote()
    assert (outcome.json["outcome"], outcome.codes) == ("refused", {code})
    assert words in outcome.findings[0]["message"]
    assert site.is_as_before()


@pytest.mark.slow
def test_require_eval(site, swap, cli):
    def compared(*flags, control="heavy", candidate="fast"):
        return cli("compare", control, candidate, *flags).exit

    site.configure(terms := f"{SUITES}require_eval = true\n")
    assert_refused(site, "eval-missing")
    assert compared("--suites", "c.jsonl", control="fast", candidate="heavy") == 3
    assert_refused(site, "eval-missing")
    assert compared("--samples", 2) == 3
    assert_refused(site, "eval-not-passing")
    assert compared("--suites", "c.jsonl") == 0
    assert_refused(site, "eval-outdated", "did not run drift")

    assert compared() == 0
    for stricter, words in (
        (terms.replace("0.4", "0.1"), "allowed a drop of 0.4"),
        (terms + "eval_max_age = 0.001", "old"),
        (terms + "settings.kv = 'fp8'", "settings have changed"),
    ):
        site.configure(stricter)
        assert_refused(site, "eval-outdated", words)
    site.configure(terms)
    site.fast.settings.version = "0.2.0"
    assert_refused(site, "eval-outdated", "version")
    site.fast.settings.version = "0.1.0"
    promoted = site.promote()
    assert (promoted.exit, promoted.codes) == (0, set())
    assert promoted.json["compare_run_id"]


@pytest.mark.slow
def test_a_change_with_no_graded_suite_vouches_for_nothing(site, swap, cli):
    site.configure("require_eval = true")
    drift = ("--suites", "drift", "--samples", 8)
    swap.wrappers = [other_weights()]
    assert cli("compare", "heavy", "fast", *drift).exit == 0
    assert_refused(site, "eval-outdated", "no graded suite")


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 2])
def test_the_replica_with_other_weights_is_named(sim, cli, place):
    serves = [sim(), sim()]
    serves.insert(place, odd := sim(through=other_weights()))
    tier = f'checks = ["smoke"]\nsamples = 8\n{listing(*serves[1:])}'
    write_config(serves[0].url, tier)
    outcome = cli("--json")
    found = {each["trait"]: each["odd"] for each in outcome.json["differences"]}
    assert (outcome.exit, found) == (1, {"drift": [odd.url]})
    assert "what the model predicts is different (drift" in message(outcome, "replicas-differ")


@pytest.mark.slow
def test_drift_near_the_limit_only_warns_unless_replicas_must_match(sim, cli):
    swap = Swappable()
    own, other_gpu = sim(), sim(through=swap)
    tier = f'checks = ["smoke"]\nsamples = 12\n{listing(other_gpu)}'
    write_config(own.url, tier)
    assert cli("--json").codes == set()
    swap.wrappers = [other_weights(NEAR)]
    outcome = cli("--json")
    assert (outcome.exit, outcome.codes) == (0, {"replicas-differ"})
    write_config(own.url, tier + 'replicas_must_match = ["drift"]')
    assert cli("--json").causes == ["replicas-differ"]


@pytest.mark.slow
def test_another_gpu_type_is_no_undeclared_drift(watched, sim, swap):
    second = sim(through=other_weights(NEAR))
    watched.configure(
        f'suites = ["drift"]\nsamples = 12\nnightly_checks = ["drift"]\n{listing(second)}'
    )
    watched()
    assert ("drift-near-limit" in watched()["warnings"], watched.exit) == (True, 0)
    # The serve that gave the reference has no such excuse.
    swap.wrappers = [other_weights(NEAR)]
    assert causes(watched()) == ["drift-undeclared"]


@pytest.mark.slow
def test_another_fingerprint_is_reason_to_measure(sim, cli):
    own, harmless, odd = sim(), sim(version="2"), sim(version="2", through=other_weights())
    write_config(own.url, f'checks = ["smoke"]\nsamples = 8\n{listing(harmless, odd)}')
    found = {each["trait"]: each["odd"] for each in cli("--json").json["differences"]}
    assert (found["version"], found["drift"]) == ([own.url], [odd.url])


@pytest.mark.slow
def test_a_replica_whose_drift_is_not_known_does_not_match(sim, cli):
    wild = sim(through=other_weights(4, steady=False))
    tier = 'checks = ["smoke"]\nsamples = 8\nreplicas_must_match = ["drift"]\n'
    write_config(wild.url, tier + listing(sim(), sim()))
    outcome = cli("--json")
    assert (outcome.exit, outcome.codes) == (3, {"drift-unknown"})
    assert message(outcome, "drift-unknown").startswith(f"{wild.url}: ")


def test_a_pass_rate_for_the_whole_cases_file(sim, gate, cli):
    rows = sums(10)
    rows[3]["expect"] = {"contains": "eleven"}
    serve, tier = sim(), f'checks = ["smoke"]\ncases = "{write_rows("c.jsonl", rows)}"\n'
    for rate, exit in ((0.95, 1), (0.9, 0)):
        outcome = gate(serve, tier=f"{tier}cases_pass_rate = {rate}")
        assert (outcome.exit, outcome.codes) == (exit, {"case-failed"})
    assert cli("verify", "--allow-simulated").exit == 0
    write_config(serve.url, tier)
    assert "cases" in json.dumps(cli("verify", "--allow-simulated", "--json").findings)
