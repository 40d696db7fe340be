"""Every graded request is on record, and a seed decides what is sent."""

import json
import random
from pathlib import Path
from xml.etree import ElementTree

import anyio
import pytest


def jittered(seed):
    rng = random.Random(seed)

    def through(app):
        async def proxy(scope, receive, send):
            await anyio.sleep(rng.random() / 30)
            await app(scope, receive, send)

        return proxy

    return through


def requests_by_sample(outcome):
    folder = Path("evidence/fast") / outcome.json["run_id"]
    sent = {}
    for each in (each for each in outcome.json["observations"] if each["sample"]):
        body = (folder / each["request_file"]).read_text()
        messages = json.loads(body).get("messages", ())
        # The serve chooses the ids of calls, which are sent back to it.
        sent[each["sample"]] = [message.get("content") for message in messages]
    return sent


@pytest.mark.slow
def test_one_seed_gives_the_same_requests_in_any_order_of_replies(sim, gate):
    checks = "smoke,json,tools,tool-result,streaming-tools,roles,limits,reasoning,tool-choice,sdk"
    first, second = (
        requests_by_sample(gate(sim(through=jittered(seed), thinks=True), checks))
        for seed in (1, 2)
    )
    assert len(first) > 80
    assert first == second


def test_a_sample_says_what_was_expected_and_what_came(sim, gate):
    outcome = gate(sim("tool-markup-leak"), "smoke,tools", tier="tool_batch = 2")
    *others, call, _ = outcome.json["samples"]
    [smoke] = [sample for sample in others if sample["id"] == "smoke/1.1/1.1/1"]
    [order] = smoke["expectation"]["contains"]
    assert (smoke["score"], smoke["seen"]) == ("pass", repr(order))
    assert smoke["expected"] == [order, "an end before the cap"]
    assert (call["score"], call["codes"]) == ("fail", ["tool-markup-leak", "tool-not-called"])
    assert call["expectation"]["calls"][0]["name"] == "find_order"
    assert call["request"] in outcome.result("tools")["findings"][0]["requests"]


@pytest.mark.slow
def test_every_check_that_asks_leaves_samples(sim, gate):
    run = gate(sim(thinks=True), "all", tier='needle_ctx = "4k"').json
    ran = {result["name"] for result in run["results"] if result["status"] != "skipped"}
    assert {sample["check"] for sample in run["samples"]} == ran
    assert all(sample["expected"] and sample["score"] == "pass" for sample in run["samples"])
    assert len({sample["id"] for sample in run["samples"]}) == len(run["samples"])


@pytest.mark.parametrize(("arguments", "held"), [({"order_id": "7"}, True), ({}, False)])
def test_a_case_may_name_all_of_its_calls(arguments, held, sim, gate):
    schema = {"properties": {"order_id": {"type": "string"}}}
    case = {
        "name": "find",
        "messages": [{"role": "user", "content": "Find the order with order_id 7."}],
        "tools": [{"type": "function", "function": {"name": "find_order", "parameters": schema}}],
        "expect": {"calls": [{"name": "find_order", "arguments": arguments}]},
    }
    Path("cases.jsonl").write_text(json.dumps(case))
    outcome = gate(sim(), "cases", tier='cases = "cases.jsonl"')
    [sample] = outcome.json["samples"]
    assert (sample["case"], sample["score"]) == ("find", "pass" if held else "fail")
    assert outcome.causes == ([] if held else ["case-failed"])


def test_junit_shows_each_case_as_a_test(sim, gate):
    ask = [{"role": "user", "content": "The depot is Tromso. What is the depot?"}]
    rows = [
        {"name": name, "messages": ask, "expect": {"contains": name}, "repeats": 2}
        for name in ("Tromso", "Bergen")
    ]
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    gate(sim(), "cases", "--junit", "junit.xml", tier='cases = "cases.jsonl"')
    tests = ElementTree.parse("junit.xml").iter("testcase")
    assert {each.get("name"): [told.tag for told in each] for each in tests} == {
        "cases": ["failure"],
        "cases: Tromso": [],
        "cases: Bergen": ["failure"],
    }


def test_a_role_that_no_template_knows_is_refused_with_its_line(sim, gate):
    row = {"messages": [{"role": "User ", "content": "a"}], "expect": {"contains": "a"}}
    Path("cases.jsonl").write_text(json.dumps(row))
    assert "line 1: the role 'User '" in gate(sim(), tier='cases = "cases.jsonl"').err


def test_verbose_logs_requests_and_decisions_without_the_key(sim, gate, monkeypatch):
    monkeypatch.setenv("KEY", key := "sk-hush-0123456789")
    said = gate(sim("echoes-the-key"), "smoke", "-v", tier='api_key_env = "KEY"').err
    assert "/v1/chat/completions: 200 in" in said
    assert "smoke: fail wrong-answer" in said
    assert key not in said
