"""No tier and no flag is dropped in silence, and every format leads with the whole verdict."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.conftest import write_config

SMOKE = 'checks = ["smoke"]\nnightly_checks = ["smoke"]'


@pytest.fixture
def two_tiers(sim):
    broken = f'[tiers.broken]\nbase_url = "{sim("special-token-leak").url}"\n{SMOKE}'
    write_config(sim().url, SMOKE, broken)


@pytest.mark.parametrize("order", [("broken", "fast"), ("fast", "broken")])
def test_each_tier_is_gated(order, two_tiers, cli):
    outcome = cli("--tier", order[0], "--tier", order[1], "--json", "--output", "both.json")
    verdicts = {run["tier"]: run["verdict"] for run in outcome.json["tiers"]}
    assert (outcome.exit, verdicts) == (1, {"broken": "fail", "fast": "pass"})
    assert all(Path("evidence", name, "preflight.json").exists() for name in order)
    assert "control-token-leak" in cli("report", "both.json").out


@pytest.mark.parametrize("command", ["run", "nightly"])
def test_every_format_leads_with_the_whole_verdict(command, two_tiers, cli):
    reports = ["--markdown", "r.md", "--junit", "r.xml", "--textfile", "r.prom", "--html", "r.html"]
    outcome = cli(command, "--tier", "fast", "--tier", "broken", *reports)
    assert outcome.out.startswith("FAIL  fail: broken; pass: fast")
    assert Path("r.md").read_text().startswith("# FAIL\n")
    assert (
        ElementTree.parse("r.xml").getroot().get("failures")
        == str(Path("r.xml").read_text().count("<failure"))
        != "0"
    )
    assert (
        Path("r.prom").read_text().splitlines()[2]
        == 'preflight_all_passed{tiers="broken,fast"} 0.0'
    )
    assert "<title>preflight: fail</title>" in Path("r.html").read_text()


@pytest.mark.parametrize(
    "words",
    [
        ["verify", "--tier", "broken", "--tier", "fast"],
        ["bench", "--tier", "broken", "--tier", "fast"],
        ["run", "--base-url", "127.0.0.1:1", "--base-url", "127.0.0.1:2"],
    ],
)
def test_a_second_subject_is_refused_where_there_can_be_one(words, two_tiers, cli):
    outcome = cli(*words)
    assert (outcome.exit, "is given twice" in outcome.err) == (2, True)


def test_other_flags_add_up_or_say_that_they_did_not_count(two_tiers, cli):
    words = ["--checks", "smoke", "--checks", "json", "--seed", 1, "--seed", 2, "--tool-batch", 3]
    outcome = cli("--tier", "fast", *words, "--json")
    assert (outcome.json["checks"], outcome.json["seed"]) == (["smoke", "json"], 2)
    assert "--seed is given twice" in outcome.err
    assert "--tool-batch has no effect" in outcome.err
    assert "--html has no effect" in cli("--tier", "fast", "--dry-run", "--html", "r.html").err
