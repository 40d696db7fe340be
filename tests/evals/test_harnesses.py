"""logs/ was written by lm-evaluation-harness 0.4.13 and Inspect 0.3.298, asking the simulator.

The task has 12 questions, and the candidate cuts the 6 long ones.
"""

import gzip
import json
from pathlib import Path

import pytest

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
        ({"metrics": ["wer"], "wer": 0.1}, "no scores between 0 and 1"),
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
