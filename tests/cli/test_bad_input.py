"""What no user should have typed, and no serve should have sent."""

import json
from pathlib import Path

import pytest
from starlette.responses import Response

from preflight.grade.matching import Matcher
from preflight.wire.metrics import Metrics
from tests.conftest import write_config
from tests.proxies import intercepting, rewriting

SENTENCE = (
    "Repeat this text exactly:\nThe parcel left the depot on a quiet morning in early spring!"
)


def case(text=SENTENCE, **row):
    row = {"messages": [{"role": "user", "content": text}], "expect": {"contains": "x"}} | row
    return json.dumps(row) + "\n"


@pytest.fixture
def with_cases(sim, gate):
    def run(text):
        Path("c.jsonl").write_text(text)
        return gate(sim(), "cases", tier='cases = "c.jsonl"')

    return run


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        (case("\ud83d"), "half of a surrogate pair"),
        (case(request={"seed": 2**64}), "more than 64 bits"),
        (case(request={"temperature": float("nan")}), "NaN"),
        (case(request={"a": "HERE"}).replace('"HERE"', "[" * 400 + "]" * 400), "nested more than"),
        (
            case(request={"a": "HERE"}).replace('"HERE"', "[" * 9000 + "]" * 9000),
            "nested more than",
        ),
        (case(expect={"json_schema": {"items": {"$ref": "#/$defs/gone"}}}), "points at nothing"),
    ],
    ids=["surrogate", "integer", "nan", "deep", "deeper", "ref"],
)
def test_a_case_that_cannot_be_sent_or_graded_is_refused(row, complaint, with_cases):
    outcome = with_cases(case() + row)
    assert (outcome.exit, "c.jsonl: line 2" in outcome.err) == (2, True)
    assert complaint in outcome.err


@pytest.mark.parametrize(
    "tier", [f"extra_body.seed = {2**64}", f'needle_ctx = "{"9" * 400}"', f"a = {'[' * 2000}"]
)
def test_so_is_such_a_config(tier, gate):
    assert gate("127.0.0.1:1", tier=tier).err.startswith("preflight: preflight.toml: ")


SLOW = r"^([^!]|[^!]{2})+$"
AS_JSON = 'Repeat this text exactly:\n{"the parcel left the depot on a quiet morning!": "%s"}'


@pytest.mark.parametrize(
    ("row", "codes"),
    [
        (case(expect={"regex": r"^(\w+\s?)+$"}), {"case-failed", "case-undecided"}),
        (case(expect={"regex": SLOW}, repeats=50), {"case-undecided"}),
        (
            case(
                AS_JSON % SENTENCE[26:],
                expect={"json_schema": {"additionalProperties": {"pattern": SLOW}}},
            ),
            {"case-undecided"},
        ),
        (
            case(
                AS_JSON % "",
                expect={
                    "json_schema": {"additionalProperties": False, "patternProperties": {SLOW: {}}}
                },
            ),
            {"case-undecided"},
        ),
        (case(AS_JSON % "", expect={"json_schema": {"$ref": "#"}}), {"case-undecided"}),
    ],
    ids=["words", "regex", "pattern", "names", "circular"],
)
def test_matching_is_bounded(row, codes, with_cases, monkeypatch):
    monkeypatch.setattr("preflight.grade.matching.SECONDS", 0.1)
    [found] = with_cases(row).codes
    assert found in codes


@pytest.mark.parametrize(("kind", "exit_code"), [("string", 0), ("integer", 1)])
def test_patterns_of_names_still_hold(kind, exit_code, with_cases):
    schema = {"patternProperties": {"^the": {"type": kind}}, "additionalProperties": False}
    assert with_cases(case(AS_JSON % "", expect={"json_schema": schema})).exit == exit_code


def test_many_unique_items_are_judged_and_not_compared_in_pairs():
    items, schema = [{"a": number} for number in range(20_000)], {"uniqueItems": True}
    assert Matcher().fits(schema, [*items, {"a": True}])
    assert not Matcher().fits(schema, [*items, {"a": 1.0}])


def test_three_failing_cases_are_all_named(sim, cli):
    Path("c.jsonl").write_text("".join(case(name=name) for name in ("one", "two", "three")))
    write_config(sim().url, 'cases = "c.jsonl"')
    outcome = cli("--checks", "cases", "--markdown", "r.md", "--html", "r.html")
    for text in (outcome.out, Path("r.md").read_text(), Path("r.html").read_text()):
        assert [f"{name}: 0 of 1" in text for name in ("one", "two", "three")] == [True] * 3


@pytest.mark.parametrize("depth", [400, 2000])
def test_a_reply_past_the_depth_limit_is_refused(depth, sim, gate):
    deep = rewriting('"role": "assistant"', f'"x": {"[" * depth}{"]" * depth}, "role": "assistant"')
    outcome = gate(sim(through=deep), "tool-result")
    assert (outcome.exit, outcome.causes) == (1, ["reply-malformed"])
    assert "at most 100 deep" in outcome.findings[0]["message"]


@pytest.mark.parametrize("item", ["{}", '"ab"'])
def test_a_side_route_past_the_size_limit_is_refused_unparsed(item, sim, gate):
    async def flood(scope, body):
        return Response(f'{{"data": [{",".join([item] * 2_600_000)}]}}')

    outcome = gate(sim(through=intercepting(flood)))
    assert (outcome.exit, outcome.causes) == (3, ["reply-malformed"])
    assert "JSON of over" in outcome.findings[0]["message"]


@pytest.mark.parametrize("values", [["9" * 400], ["1e308"] * 2, ["NaN"], ["-1"], ["1"] * 2000])
def test_a_gauge_that_cannot_be_true_is_not_told(values):
    page = "".join(f'load{{rank="{rank}"}} {value}\n' for rank, value in enumerate(values))
    assert Metrics(page).total("load") is None


def test_such_gauges_do_not_end_a_night(sim, cli):
    absurd = rewriting(r"(?m)^(vllm:num_requests_\w+) .*", r"\1 1e308")
    write_config(sim(through=absurd).url, 'nightly_checks = ["smoke"]')
    assert cli("nightly").exit == 0
