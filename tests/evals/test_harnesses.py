"""logs/ was written by lm-evaluation-harness 0.4.13 and Inspect 0.3.298, asking the simulator.

The task has 12 questions, and the candidate cuts the 6 long ones.
"""

import gzip
import json
import sys
import zipfile
from pathlib import Path

import pytest

from preflight import UsageError
from preflight.evals.lines import rows_in

from .conftest import write_rows

LOGS = Path(__file__).parent / "logs"
LM_EVAL = LOGS / "samples_control.jsonl"


def rows():
    return [json.loads(line) for line in LM_EVAL.read_text().splitlines()]


@pytest.fixture
def inspect_log():
    return json.loads(gzip.decompress((LOGS / "epochs.json.gz").read_bytes()))


@pytest.mark.parametrize(
    ("name", "suites"),
    [
        ("samples_{}.jsonl", ["exact_match,strict", "exact_match,digits"]),
        ("{}.eval", ["includes"]),
    ],
)
def test_two_real_logs_are_paired(compare, name, suites):
    control, candidate = (LOGS / name.format(side) for side in ("control", "candidate"))
    result = compare(control, candidate, None).json
    assert [each["name"] for each in result["suites"]] == suites
    for suite in result["suites"]:
        assert [suite[key] for key in ("samples", "control", "lost", "gained")] == [12, 1, 6, 0]
        flip = suite["flips"][0]
        assert [flip["expected"], flip["control"]] == ["4100", "4100"] != [flip["candidate"]]
    assert compare(control, control, suites[0], "--max-drop", 0.3).exit == 0


def test_rows_pair_in_any_order_and_missing_ones_are_no_pass(compare):
    lenient = ("--max-drop", 0.5)
    assert compare(LM_EVAL, write_rows("b.jsonl", rows()[::-1]), None, *lenient).exit == 0
    sides = (LM_EVAL, write_rows("b.jsonl", rows()[:-1]))
    for outcome in (compare(*sides, None, *lenient), compare(*sides[::-1], None, *lenient)):
        assert (outcome.exit, outcome.codes) == (3, {"samples-missing"})
    assert compare(*sides, None, *lenient, "--samples", 11).exit == 0


def test_a_sample_with_no_score_is_wrong(compare):
    unscored = [row | {"exact_match": float("nan")} for row in rows()]
    outcome = compare(LM_EVAL, write_rows("b.jsonl", unscored), None)
    assert (outcome.exit, outcome.json["suites"][0]["candidate_errors"]) == (1, 12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"doc_hash": "0"}, "not asked the same questions"),
        ({"doc_id": 1}, "twice"),
        ({"metrics": None}, "line 1: a sample of lm-evaluation-harness needs"),
        ({"exact_match": -3.5}, "no scores between 0 and 1"),
        ({"filter": "other"}, "no suite in common"),
    ],
)
def test_what_is_not_the_same_question_is_refused(compare, change, message):
    changed = write_rows("b.jsonl", [row | change for row in rows()[:12]])
    outcome = compare(LM_EVAL, changed, None)
    assert (outcome.exit, message in outcome.err) == (2, True)


def test_cut_logs_and_a_live_side_are_refused(compare, sim):
    for source, message in ((LM_EVAL, "may be cut"), (LOGS / "control.eval", "damaged")):
        Path(source.name).write_bytes(source.read_bytes()[:9000])
        outcome = compare(source, source.name, None)
        assert (outcome.exit, message in outcome.err) == (2, True)
    assert "another harness's log" in compare(LM_EVAL, sim(), None).err


def test_epochs_pair_and_weigh_as_one(compare, inspect_log):
    Path("a.json").write_text(json.dumps(inspect_log))
    [suite] = compare("a.json", "a.json", None).json["suites"]
    assert (suite["samples"], round(suite["high"], 2)) == (4, round(3.84 / (2 + 3.84), 2))


def test_an_inspect_run_that_failed_is_no_pass(compare, inspect_log):
    Path("a.json").write_text(json.dumps(inspect_log))
    inspect_log["samples"][0] |= {"scores": None, "error": {"message": "timed out"}}
    Path("b.json").write_text(json.dumps(inspect_log | {"status": "error"}))
    outcome = compare("a.json", "b.json", None, "--max-drop", 0.99)
    assert (outcome.exit, outcome.codes) == (3, {"samples-missing"})
    assert outcome.json["suites"][0]["flips"][0]["candidate"] == "timed out"


def write_metrics(name, **columns):
    """Write a log of lm-evaluation-harness, given each metric's values."""
    samples = [
        {"doc_id": index, "doc_hash": str(index), "metrics": list(columns)}
        | dict(zip(columns, values, strict=True))
        for index, values in enumerate(zip(*columns.values(), strict=True))
    ]
    return write_rows(name, samples)


@pytest.mark.parametrize("odd", [-1, 1.5, "n/a"])
def test_one_odd_value_does_not_hide_a_collapse(compare, odd):
    control = write_metrics("a.jsonl", acc=[1] * 100, short=[odd] + [1] * 99)
    assert compare(control, control, None).exit == 0
    outcome = compare(
        control, write_metrics("b.jsonl", acc=[1] * 100, short=[odd] + [0] * 99), None
    )
    assert (outcome.exit, outcome.codes - {"metric-not-compared"}) == (1, {"suite-worse"})
    assert ("metric-not-compared" in outcome.codes) == (odd != -1)


def test_a_metric_on_another_scale_that_moved_is_no_pass(compare):
    control = write_metrics("a.jsonl", acc=[1] * 100, rouge=[60] * 100)
    assert compare(control, control, None).exit == 0
    outcome = compare(control, write_metrics("b.jsonl", acc=[1] * 100, rouge=[5] * 100), None)
    assert (outcome.exit, outcome.codes) == (3, {"metric-not-compared"})


@pytest.mark.parametrize("metric", ["wer", "hallucination_rate", "declared"])
def test_lower_is_better_metrics_are_not_reversed(compare, metric):
    good = write_metrics("samples_task_1.jsonl", **{metric: [0.0] * 100})
    bad = write_metrics("samples_task_2.jsonl", **{metric: [0.9] * 100})
    for date in "12":
        write_rows(f"results_{date}.json", [{"higher_is_better": {"task": {"declared": False}}}])
    assert compare(bad, good, None).exit == 0
    outcome = compare(good, bad, None)
    assert (outcome.exit, outcome.codes) == (1, {"suite-worse"})


def test_a_metric_that_only_one_side_has_is_no_pass(compare):
    control = write_metrics("a.jsonl", acc=[1] * 100, short=[1] * 100)
    outcome = compare(control, write_metrics("b.jsonl", acc=[1] * 100, short=[-1] * 100), None)
    assert (outcome.exit, "short,none" in outcome.out) == (3, True)


def test_without_zstandard_the_extra_is_named(compare, monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    outcome = compare(LOGS / "control.eval", LOGS / "candidate.eval", None)
    assert (outcome.exit, "serve-preflight[inspect]" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [(b" " * 1024, 65 * 1024, "is over 64 MiB"), (b"[],", 2_000_000, "over 500,000 objects")],
    ids=["bytes", "values"],
)
def test_a_small_archive_of_a_huge_sample_is_refused(compare, piece, count, message):
    with zipfile.ZipFile("a.eval", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("samples/1.json", b'{"events": [' + piece * count + b"[]]}")
    outcome = compare("a.eval", "a.eval", None)
    assert (outcome.exit, message in outcome.err, "damaged" in outcome.err) == (2, True, False)


def test_a_small_gzip_file_of_huge_rows_is_refused():
    row = gzip.compress(json.dumps({"text": "a" * 2**22}).encode() + b"\n")
    Path("few.jsonl.gz").write_bytes(row * 2)
    assert len(list(rows_in(Path("few.jsonl.gz")))) == 2
    Path("many.jsonl.gz").write_bytes(row * 12)
    with pytest.raises(UsageError, match="line 8: its rows are huge"):
        list(rows_in(Path("many.jsonl.gz")))
