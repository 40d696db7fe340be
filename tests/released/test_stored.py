"""What a release stored opens whole, and can still be used.

Each site is a deployment that one release worked on: site/ is of 0252e04, and site-f64f100/ of
that commit. Never edit their files.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from preflight.evidence.kinds import KINDS, read_any

HERE = Path(__file__).parent
RESULTS = sorted([*HERE.glob("site*/*.json"), *HERE.glob("site*/evidence/*/*/*.json")])
LATER_SITE = HERE / "site-f64f100"


def deploy(folder, serve):
    """Copy a site here. One simulator stands in for its serves and its router."""
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    address, config = serve.url.split("/")[2], Path("preflight.toml")
    config.write_text(re.sub(r"127\.0\.0\.1:\d+", address, config.read_text()))


@pytest.fixture
def site(sim):
    deploy(HERE / "site", sim("any-model-name-ok"))


def holds_all_of(stored, opened):
    if isinstance(stored, dict):
        return all(holds_all_of(value, opened[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return all(holds_all_of(*pair) for pair in zip(stored, opened, strict=True))
    return stored == opened


@pytest.mark.parametrize(
    "path", RESULTS, ids=lambda path: f"{path.relative_to(HERE).parts[0]}/{path.name}"
)
def test_a_result_opens_whole_and_renders(path, cli):
    stored = json.loads(path.read_text())
    assert holds_all_of(stored, read_any(path).model_dump(mode="json"))
    outcome = cli("report", path, "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
    assert (outcome.exit, stored["verdict"].upper() in Path("r.md").read_text()) == (0, True)


def test_a_promotion_still_rolls_back(site, cli):
    [change] = json.loads(Path("deploy/.router.yaml.preflight/journal.json").read_text())[
        "promotions"
    ]
    old = Path(f"deploy/.router.yaml.preflight/{change['old'][:16]}.yaml").read_text()
    assert Path("deploy/router.yaml").read_text() != old
    outcome = cli("rollback", "--tier", "fast", "--yes", "--json")
    assert (outcome.exit, outcome.json["outcome"]) == (0, "rolled-back")
    assert Path("deploy/router.yaml").read_text() == Path("loaded.yaml").read_text() == old


def test_a_new_night_is_compared_with_the_stored_ones(site, cli):
    pinned = json.loads(Path("evidence/fast/baseline.json").read_text())["baseline_run_id"]
    [night] = cli("nightly", "--tier", "fast", "--json").json["tiers"]
    assert (night["verdict"], night["baseline_run_id"]) == ("pass", pinned)
    assert ("fixed", "smoke") in [
        (change["kind"], change["subject"]) for change in night["changes"]
    ]
    assert {finding["code"] for finding in night["findings"]} == {"serve-changed"}


def test_a_stored_run_still_covers_its_tier(site, cli):
    outcome = cli("verify", "--tier", "fast", "--allow-simulated", "--max-age", "36500d", "--json")
    assert outcome.codes == {"evidence-not-passing", "serve-url-changed"}


def test_stored_records_are_still_read(site, cli):
    [control] = Path("evidence").glob("*/*/control.jsonl")
    arms = ["--control", control, "--canary", control.with_name("canary.jsonl")]
    assert cli("canary", *arms, "--json").json["canary"]["requests"] == 4


def test_a_file_of_every_kind_is_kept():
    kept = {path.stem for path in RESULTS if path.is_relative_to(LATER_SITE)}
    not_yet_released = {"audit", "soak", "watch", "watch-summary"}
    assert kept == {*KINDS, "reference"} - not_yet_released


@pytest.mark.parametrize("name", ["eval.json", "reference.json"])
def test_a_live_serve_is_compared_with_stored_answers(name, sim, cli):
    deploy(LATER_SITE, sim())
    [stored] = Path("evidence/fast").glob(f"*/{name}")
    same = cli("compare", stored, "fast", "--max-drop", 0.7, "--json")
    assert (same.exit, same.json["changed"]) == (0, False)
    samples = {suite["name"]: suite["samples"] for suite in same.json["suites"]}
    assert samples == {"chains": 6, "cases.jsonl": 2, "traffic.jsonl": 2}
    broken = cli("compare", stored, sim("nan-exclamations").url, "--suites", "chains", "--json")
    assert [(suite["control"], suite["candidate"]) for suite in broken.json["suites"]] == [(1, 0)]


def test_a_new_eval_pairs_with_a_stored_one(sim, cli):
    deploy(LATER_SITE, sim())
    [stored] = Path("evidence/fast").glob("*/eval.json")
    assert cli("eval", "--tier", "fast", "--like", stored, "--output", "new.json").exit == 0
    outcome = cli("compare", stored, "new.json", "--max-drop", 0.7, "--json")
    assert (outcome.exit, outcome.json["changed"]) == (0, False)


def test_drift_is_measured_against_a_stored_reference(sim, cli):
    drift = ("--tier", "fast", "--checks", "drift", "--json")
    deploy(LATER_SITE, sim())
    assert cli(*drift).exit == 0
    deploy(LATER_SITE, sim("template-changed"))
    outcome = cli(*drift)
    assert (outcome.exit, outcome.causes) == (1, ["drift-undeclared"])


def test_a_stored_failure_is_replayed(sim, cli):
    deploy(LATER_SITE, sim())
    replay = ("replay", "evidence/leaky/preflight.json", "--json", "--base-url")
    for serve, wanted in ((sim(), "fixed"), (sim("special-token-leak"), "still-failing")):
        failures = cli(*replay, serve.url).json["failures"]
        assert {failure["outcome"] for failure in failures} == {wanted}
