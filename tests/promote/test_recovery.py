"""Rollback, and promotions that are killed, interrupted or run at once."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.conftest import PREFLIGHT
from tests.promote.conftest import CANDIDATE, LIVE, LOADED

PROMOTE = ["promote", "--tier", "fast", "--candidate", str(CANDIDATE), "--allow-simulated", "--yes"]
# Dies as the named step ends, or just before or after the named write to the journal or live file.
KILLER = """
import os, signal, sys
from preflight.cli import main
from preflight.cli.console import Console
from preflight.promote.journal import Journal

def die_at(moment):
    if moment == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)

def guarded(name, method):
    return lambda *args: (die_at(f"before {name}"), method(*args), die_at(f"after {name}"))[1]

Console.step_ended = lambda self, step: die_at(step.name)
for name in ("begin", "install", "commit"):
    setattr(Journal, name, guarded(name, getattr(Journal, name)))
main(sys.argv[2:])
"""
UNTOUCHED = [
    "lock",
    "rules",
    "candidate",
    "ledger",
    "tenants",
    "evidence",
    "proof",
    "confirm",
    "before begin",
]
HALFWAY = [
    "after begin",
    "after install",
    "install",
    "reload",
    "route",
    "other routes",
    "before commit",
]


def kill_at(moment, words=PROMOTE):
    killed = subprocess.run([sys.executable, "-c", KILLER, moment, *words], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr


def test_the_kill_points_cover_every_step(site):
    assert {step["name"] for step in site.promote().json["steps"]} <= {*UNTOUCHED, *HALFWAY}


@pytest.mark.slow
@pytest.mark.parametrize("moment", [*UNTOUCHED, *HALFWAY, "after commit"])
def test_the_next_promotion_recovers_from_a_kill(moment, site):
    kill_at(moment)
    assert LIVE.read_text() in (site.old, CANDIDATE.read_text())
    outcome = site.promote()
    assert (outcome.exit, outcome.codes) == (0, {"promotion-interrupted"})
    assert ("restore" in [step["name"] for step in outcome.json["steps"]]) == (moment in HALFWAY)
    assert LOADED.read_text() == CANDIDATE.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["after begin", "after install", "route"])
def test_rollback_recovers_from_a_kill(moment, site):
    kill_at(moment)
    assert site.promote("--dry-run").exit == 1
    outcome = site.rollback()
    assert (outcome.exit, outcome.codes, site.is_as_before()) == (
        0,
        {"promotion-interrupted"},
        True,
    )


@pytest.mark.slow
def test_a_killed_rollback_is_finished_by_the_next(site):
    site.promote()
    kill_at("after install", ["rollback", "--tier", "fast", "--yes"])
    assert (site.rollback().exit, site.is_as_before()) == (0, True)


def waiting_in_reload(site):
    hold = f"cp {LIVE} {LOADED}; [ -e waiting ] || {{ touch waiting; sleep 60; }}"
    site.configure(reload=["sh", "-c", hold])
    config = Path("preflight.toml")
    config.write_text(config.read_text().replace("wait = 2", "wait = 60"))
    process = subprocess.Popen([*PREFLIGHT, *PROMOTE], stdout=subprocess.DEVNULL)
    while not Path("waiting").exists():
        assert process.poll() is None
        time.sleep(0.01)
    return process


@pytest.mark.slow
def test_a_second_promotion_is_locked_out_and_a_signal_undoes_the_first(site):
    first = waiting_in_reload(site)
    assert site.promote("--evidence-dir", "elsewhere").codes == {"promotion-locked"}
    assert site.rollback().codes == {"promotion-locked"}
    first.terminate()
    assert (first.wait(), site.is_as_before()) == (143, True)
    receipt = json.loads(Path("evidence/fast/promotion.json").read_text())
    assert (receipt["outcome"], receipt["passed"]) == ("rolled-back", False)


def test_a_failed_rollback_is_loud_and_its_advice_works(site, cli):
    site.configure(reload=["sh", "-c", "echo no such unit >&2; exit 5"])
    outcome = cli(*PROMOTE)
    assert outcome.exit == 1
    for part in ("FAIL rollback-failed", "THE ROLLBACK FAILED", "no such unit", "By hand"):
        assert part in outcome.out
    LIVE.write_text("ruined")
    subprocess.run(outcome.out.split("By hand: `")[1].partition("`")[0], shell=True, check=True)
    site.configure()
    assert (site.rollback().exit, site.is_as_before()) == (0, True)


@pytest.mark.slow
def test_rollback_returns_to_the_config_before_the_last_promotion(site):
    site.promote()
    first = LIVE.read_text()
    site.propose(note="second")
    site.promote()
    assert (site.rollback().exit, LOADED.read_text()) == (0, first)
    assert (site.rollback().exit, site.is_as_before()) == (0, True)
    assert site.rollback().codes == {"nothing-to-roll-back"}


@pytest.mark.slow
def test_rollback_will_not_undo_another_tiers_promotion(site):
    site.promote()
    assert site.rollback(tier="heavy").codes == {"later-promotion"}
    assert LIVE.read_text() == CANDIDATE.read_text()


@pytest.mark.slow
def test_rollback_loses_no_edit(site):
    site.promote()
    LIVE.write_text(edited := LIVE.read_text() + "# by hand\n")
    assert (site.rollback().codes, LIVE.read_text()) == ({"config-edited"}, edited)
    assert (site.rollback("--force").exit, site.is_as_before()) == (0, True)
    assert edited in [path.read_text() for path in Path("deploy/.router.yaml.preflight").iterdir()]
