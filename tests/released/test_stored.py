"""What a release stored opens whole. site/ is a deployment that serve-preflight/1 worked on."""

import json
import re
import shutil
from pathlib import Path

import pytest

from preflight.evidence.kinds import read_any

SITE = Path(__file__).parent / "site"
RESULTS = sorted([*SITE.glob("*.json"), *SITE.glob("evidence/*/*/*.json")])


@pytest.fixture
def site(sim):
    """One simulator stands in for its serves and its router."""
    shutil.copytree(SITE, ".", dirs_exist_ok=True)
    address, config = sim("any-model-name-ok").url.split("/")[2], Path("preflight.toml")
    config.write_text(re.sub(r"127\.0\.0\.1:\d+", address, config.read_text()))


def holds_all_of(stored, opened):
    if isinstance(stored, dict):
        return all(holds_all_of(value, opened[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return all(holds_all_of(*pair) for pair in zip(stored, opened, strict=True))
    return stored == opened


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.name)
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
    assert ("fixed", "smoke") in [(each["kind"], each["subject"]) for each in night["changes"]]
    assert {each["code"] for each in night["findings"]} == {"serve-changed"}


def test_a_stored_run_still_covers_its_tier(site, cli):
    outcome = cli("verify", "--tier", "fast", "--allow-simulated", "--max-age", "36500d", "--json")
    assert outcome.codes == {"evidence-not-passing", "serve-url-changed"}


def test_stored_records_are_still_read(site, cli):
    [control] = Path("evidence").glob("*/*/control.jsonl")
    arms = ["--control", control, "--canary", control.with_name("canary.jsonl")]
    assert cli("canary", *arms, "--json").json["canary"]["requests"] == 4
