import json
import shutil
from pathlib import Path

import pytest

from tests.conftest import ROOT

EXAMPLE = ROOT / "examples" / "refund_policy.py"
HEAD = 'from preflight import check\n@check("mine")\nasync def mine(serve):\n    '


@pytest.fixture
def with_plugin(gate):
    def run(serve, source, checks="mine", tier=""):
        Path("mine.py").write_text(source)
        return gate(serve, checks, tier=tier, top='plugins = ["mine.py"]')

    return run


def test_the_documented_example_runs_with_its_options(sim, with_plugin):
    source, tier = EXAMPLE.read_text(), "options.refund-policy.days = 14"
    assert with_plugin(serve := sim(), source, "refund-policy", tier).exit == 0
    assert "14 days" in serve.requests[1]["messages"][0]["content"]
    assert source.partition("\n\n")[2] in (ROOT / "docs/guides/own-checks.md").read_text()


def test_a_plugin_reports_its_own_code_and_fix(sim, with_plugin):
    outcome = with_plugin(sim("echoes-the-key"), EXAMPLE.read_text(), "refund-policy")
    assert (outcome.exit, outcome.causes) == (1, ["policy-ignored"])
    assert outcome.findings[0]["fix"].startswith("Check that the router")


@pytest.mark.parametrize(
    ("option", "complaint"),
    [('days = "soon"', "refund-policy.days: input should be"), ("dais = 1", "did you mean 'days'")],
)
def test_options_are_validated_before_anything_is_sent(option, complaint, sim, with_plugin):
    tier = f"options.refund-policy.{option}"
    outcome = with_plugin(serve := sim(), EXAMPLE.read_text(), "refund-policy", tier)
    assert (outcome.exit, serve.requests) == (2, [])
    assert complaint in outcome.err


def test_a_check_loads_from_an_entry_point(sim, gate, monkeypatch):
    shutil.copy(EXAMPLE, "acme_checks.py")
    (info := Path("acme-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[preflight.checks]\nacme = acme_checks:refund_policy\n")
    monkeypatch.syspath_prepend(Path.cwd())
    assert gate(sim(), "refund-policy").result("refund-policy")["passed"]


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("import no_such_module", "plugin-broken"),
        ("raise SystemExit(0)", "plugin-broken"),
        ("x = 1", "plugin-broken"),
        (HEAD.replace('"mine"', '"smoke"') + "pass", "plugin-broken"),
        (HEAD.replace("async ", "") + "pass", "plugin-broken"),
        (HEAD + "1 / 0", "plugin-crashed"),
        (HEAD + "raise SystemExit(0)", "plugin-crashed"),
        (
            HEAD + "serve.accept(await serve.chat('hi')); serve.metrics['x'] = object()",
            "plugin-crashed",
        ),
        (HEAD + "await serve.chat('hi')", "nothing-checked"),
        (
            HEAD + "import asyncio; serve.expect(asyncio.Future(), 'x', expected=1, seen=2)",
            "plugin-crashed",
        ),
        (HEAD + "serve.report('bad-thing', 'broken', effect='fail')", "plugin-crashed"),
        (
            HEAD + "import asyncio; serve.accept(await serve.chat('hi')); "
            "task = asyncio.create_task(asyncio.sleep(9)); task.cancel(); await task",
            "plugin-crashed",
        ),
    ],
)
def test_a_bad_plugin_stops_a_pass_and_names_itself(source, code, sim, with_plugin):
    outcome = with_plugin(sim(), source, "smoke,mine")
    assert (outcome.exit, outcome.causes) == (3, [code])
    assert outcome.json["causes"][0]["checks"][0].startswith("mine")
    assert outcome.result("smoke")["passed"]


def test_an_assert_fails_the_check(sim, with_plugin):
    outcome = with_plugin(sim(), HEAD + "assert (await serve.chat('hi')).text == 'no'")
    assert (outcome.exit, outcome.causes) == (1, ["assertion-failed"])


def test_the_example_cases_join_the_default_checks(sim, gate):
    outcome = gate(sim(), tier=f'cases = "{ROOT / "examples" / "cases.jsonl"}"')
    assert (outcome.exit, outcome.result("cases")["detail"]) == (0, "3/3 cases held")


def case(**row):
    messages = [{"role": "user", "content": "The size is 123456. What is the size?"}]
    return json.dumps({"messages": messages} | row)


@pytest.mark.parametrize(
    "expect",
    [
        {"contains": "654321"},
        {"not_contains": "123456"},
        {"regex": "^[a-z]"},
        {"json_schema": {"type": "object"}},
        {"tool_call": {"name": "look"}},
    ],
)
def test_each_kind_of_expectation_can_fail(expect, sim, gate):
    Path("c.jsonl").write_text(case(expect=expect))
    outcome = gate(sim(), "cases", tier='cases = "c.jsonl"')
    assert (outcome.exit, outcome.causes) == (1, ["case-failed"])


def test_a_case_may_send_fields_that_are_named_like_our_own_arguments(sim, gate):
    request = {"thinking": {"type": "disabled"}, "system": "x", "prompt": "y", "max_tokens": 40}
    Path("c.jsonl").write_text(case(expect={"contains": "123456"}, request=request))
    assert gate(serve := sim(), "cases", tier='cases = "c.jsonl"').exit == 0
    assert request.items() <= serve.requests[1].items()
    assert "chat_template_kwargs" not in serve.requests[1]


@pytest.mark.parametrize(("rate", "exit_code"), [(0.33, 0), (0.5, 1)])
def test_a_case_needs_its_pass_rate(rate, exit_code, sim, gate):
    # One wording in three starts with the number.
    Path("c.jsonl").write_text(case(expect={"regex": r"^\d"}, repeats=9, pass_rate=rate))
    assert gate(sim("greedy-not-repeatable"), "cases", tier='cases = "c.jsonl"').exit == exit_code


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("{not json", "not JSON"),
        (case(expect={}), "give at least one"),
        (case(expect={"contain": "x"}), "did you mean 'contains'"),
        (case(expect={"regex": "("}), "not a regular expression"),
        (case(expect={"json_schema": {"$ref": "other.json"}}), "nothing is downloaded"),
        (case(expect={"contains": "x"}, pass_rate=80), "pass_rate"),
    ],
)
def test_a_bad_row_is_reported_with_its_line(row, complaint, sim, gate):
    Path("c.jsonl").write_text(f"{case(expect={'contains': 'x'})}\n\n{row}\n")
    outcome = gate(serve := sim(), "cases", tier='cases = "c.jsonl"')
    assert (outcome.exit, serve.requests) == (2, [])
    assert "c.jsonl: line 3" in outcome.err
    assert complaint in outcome.err
