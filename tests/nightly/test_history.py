import json
from datetime import timedelta
from pathlib import Path

import pytest

from preflight.evidence.document import now
from preflight.evidence.nightly import Night
from preflight.evidence.promotion import Receipt, RollbackReceipt
from preflight.evidence.store import Store
from preflight.nightly import prune
from preflight.report.views import view_of

FAST = Path("evidence/fast")


@pytest.mark.slow
def test_thirty_ordinary_nights_raise_no_alarm(nights):
    seen = [nights() for _ in range(30)]
    assert {
        (night["verdict"], len(night["changes"]), len(night["findings"])) for night in seen
    } == {("pass", 0, 0)}
    assert seen[-1]["latency_baseline"] == [night["run_id"] for night in seen[:3]]


@pytest.mark.slow
def test_each_change_is_reported_with_the_night_that_it_began(nights):
    for _ in range(4):
        nights()
    template = nights("template-changed")["run_id"]
    assert (nights.exit, nights.codes) == (0, {"serve-changed"})
    slow = nights("template-changed", slower=1.5)["run_id"]
    assert (nights.exit, nights.codes) == (1, {"serve-changed", "latency-regressed"})
    fault = nights("template-changed", "schema-ignored", slower=1.5)["run_id"]
    nights("template-changed", "schema-ignored", slower=1.5)
    assert nights.last["causes"][0]["finding"]["code"] == "schema-ignored"
    assert view_of(Night.model_validate(nights.last)).owners == "Causes by owner: engine 2."
    began = [
        nights.changes[key]
        for key in [("serve", "template"), ("latency", "ttft_p50"), ("failing", "json")]
    ]
    assert began == [template, slow, fault]
    assert list(nights()["changes"][0].values())[:2] == ["fixed", "json"]


@pytest.mark.slow
def test_a_slow_slide_does_not_become_the_new_normal(nights):
    exits = [(nights(slower=1.04**night, noise=0.01), nights.exit)[1] for night in range(14)]
    assert (exits[:5], exits[-3:]) == ([0] * 5, [1] * 3)


@pytest.mark.slow
def test_one_slow_measurement_pages_nobody(nights):
    for _ in range(3):
        nights()
    nights(slower=[3, 1])
    assert (nights.exit, nights.measurements) == (0, 5)


def test_a_serve_whose_nights_differ_widely_gets_more_room(nights):
    for factor in (1, 1.3, 0.8):
        nights(slower=factor, noise=0)
    nights(slower=1.5, noise=0)
    assert (nights.exit, nights.last["latency_ratios"][0]["verdict"]) == (0, "inconclusive")


@pytest.mark.slow
def test_pinning_a_run_accepts_its_speed_and_its_template(nights, cli):
    for _ in range(3):
        nights()
    pinned = nights("template-changed", slower=2)["run_id"]
    assert cli("baseline", "--tier", "fast").exit == 0
    nights("template-changed", slower=2)
    assert (nights.exit, nights.changes, nights.last["baseline_run_id"]) == (0, {}, pinned)


def test_a_failed_run_cannot_be_pinned(nights, cli):
    outcome = cli("baseline", "--tier", "fast", nights("schema-ignored")["run_id"])
    assert (outcome.exit, "did not pass" in outcome.err) == (2, True)


def receipt(kind, **fields):
    Store(Path("evidence")).begin(
        kind(tier="fast", who="a", config="c", finished_at=now(), **fields)
    )


def test_a_promotion_moves_the_baseline_and_its_rollback_moves_it_back(nights):
    first, second = nights()["run_id"], nights()["run_id"]
    receipt(Receipt, outcome="promoted", evidence_run_id=second, new_digest="new")
    assert nights()["baseline_run_id"] == second
    receipt(RollbackReceipt, outcome="rolled-back", old_digest="new")
    assert nights()["baseline_run_id"] == first


def test_a_check_that_fails_twice_apart_is_flaky(nights):
    flaky = [
        nights(*faults)["flaky"] for faults in ([], ["schema-ignored"], [], ["schema-ignored"])
    ]
    assert flaky == [[], [], [], ["json"]]


@pytest.mark.slow
def test_a_new_warning_is_reported(nights):
    nights.configure('nightly_checks = ["cache"]\nshared_prefix_tokens = 600')
    nights()
    # The check takes a much quicker second reply for a cache hit, so jitter must be small.
    nights.serve.settings.ttft_ms = 200
    began = nights("cache-silently-off")["run_id"]
    assert (nights.exit, nights.changes, nights.measurements) == (
        0,
        {("warning", "cache-cold"): began},
        0,
    )


@pytest.mark.slow
def test_different_workloads_are_not_compared(nights):
    for _ in range(3):
        nights()
    nights.configure("latency.prompt_tokens = '8k'\nneedle_ctx = '4k'")
    nights(slower=5)
    told = [
        each["message"] for each in nights.last["findings"] if each["code"] == "workload-differs"
    ]
    assert (nights.exit, len(told), nights.last["latency_ratios"]) == (0, 2, [])


def test_damaged_and_newer_files_are_reported_and_passed_over(nights):
    folders = [FAST / nights()["run_id"] for _ in range(3)]
    (folders[1] / "nightly.json").write_text("{")
    (folders[2] / "nightly.json").write_text(json.dumps({"schema_version": "serve-preflight/9"}))
    nights()
    assert (nights.exit, [each["code"] for each in nights.last["findings"]]) == (
        0,
        ["history-unreadable"] * 2,
    )


@pytest.mark.slow
def test_pruning_keeps_baselines_receipts_and_when_a_failure_began(nights, monkeypatch):
    ids = [nights()["run_id"] for _ in range(6)]
    receipt(Receipt, outcome="refused", evidence_run_id=ids[4])
    newer = FAST / "20200101T000000.000000Z-0000"
    newer.mkdir()
    (newer / "canary.json").write_text(json.dumps({"schema_version": "serve-preflight/9"}))
    began = nights("schema-ignored")["run_id"]
    nights.configure(top="keep_days = 30")
    moment = now()
    monkeypatch.setattr(prune, "now", lambda: moment + timedelta(days=31))
    nights("schema-ignored")
    assert [(FAST / each).exists() for each in [*ids, began]] == [True] * 3 + [
        False,
        True,
        False,
        False,
    ]
    assert newer.exists()
    nights("schema-ignored")
    assert nights.changes == {("failing", "json"): began}


@pytest.mark.slow
def test_a_slow_night_that_slips_through_does_not_widen_the_limit(nights):
    for factor in (1, 1.1, 1):
        nights(slower=factor, noise=0)
    nights(slower=1.33, noise=0)
    assert nights.last["latency_ratios"][0]["verdict"] == "inconclusive"
    nights(slower=1.6, noise=0)
    assert nights.last["latency_ratios"][0]["verdict"] == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("first", [(1, 1.6, 1), (4, 1, 1), (1, 1, 2.5), (1, 3, 3)])
def test_slow_nights_in_the_baseline_do_not_hide_a_slowdown(first, nights):
    for factor in (*first, 1):
        nights(slower=factor, noise=0)
        assert (nights.exit, nights.codes) == (0, set())
    nights(slower=1.5, noise=0)
    assert (nights.exit, nights.codes) == (1, {"latency-regressed"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factors", "exits"),
    [
        ((1.5, 1.5, 1, 1.5), [0, 0, 0, 0]),
        ((1.5, 1.5, 1.5, 1.5), [0, 0, 1, 1]),
        ((2.2, 2.2), [0, 1]),
        ((4.4,), [1]),
    ],
)
def test_a_wide_spread_excuses_less_on_each_slow_night_in_a_row(factors, exits, nights):
    for factor in (1, 1.4, 0.8):
        nights(slower=factor, noise=0)
    for factor, due in zip(factors, exits, strict=True):
        nights(slower=factor, noise=0)
        assert (nights.exit, "latency-regressed" in nights.codes) == (due, bool(due))
