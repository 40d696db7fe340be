"""The smallest request that fails for the same reason, and the report that is made of it."""

import json
import re
import subprocess
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from markdown_it import MarkdownIt

from preflight.evidence.codes import finding
from preflight.evidence.replay import Example, Failure, Replay
from preflight.replay.shrink import MOST_REQUESTS
from preflight.report.bug_report import render
from tests.report.hostile import MARKUP

KEY = "sk-live-0123456789abcdef0123456789"


def case(**keys):
    Path("cases.jsonl").write_text(json.dumps({"name": "mine", **keys}))
    return 'cases = "cases.jsonl"'


def tool(name):
    schema = {"type": "object", "properties": {"id": {"type": "string", "description": "Its id."}}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


@pytest.mark.parametrize(("api", "turns"), [("responses", "input"), ("messages", "messages")])
def test_a_request_is_shrunk_and_reported_in_its_own_apis_body(failed, replay, api, turns):
    call = {"id": "c1", "type": "function", "function": {"name": "other", "arguments": "{}"}}
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Nice day."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Sunny."},
    ]
    ask = 'Call get_item with exactly these arguments:\n{"id": "481516"}'
    tier = case(
        messages=[*history, {"role": "user", "content": ask}],
        tools=[tool("other"), tool("get_item")],
        expect={"tool_call": {"name": "get_item"}},
    )
    site = failed("cases", "tool-markup-leak", tier=f'{tier}\napi = "{api}"')
    example = replay(site.run, "--shrink").failures[0]["example"]
    body = example["body"]
    assert (example["path"], body[turns]) == (f"/{api}", [{"role": "user", "content": ask}])
    assert ([tool["name"] for tool in body["tools"]], "system" in body) == (["get_item"], False)


def test_a_long_request_becomes_a_short_one_and_names_what_matters(failed, replay, monkeypatch):
    # The loop's requests are short already, and one of them would be chosen.
    monkeypatch.setattr("preflight_checks.tools.expect_tool_loop", AsyncMock())
    site = failed("tools", "tool-leak-stream-only", tier="tool_batch = 2")
    failure = replay(site.run, "--shrink").failures[0]
    shrunk = failure["shrunk"]
    assert shrunk["bytes_after"] < 500 < 20_000 < shrunk["bytes_before"]
    assert (shrunk["conditions"], shrunk["complete"]) == (["when streamed"], True)
    assert failure["works"]["body"]["stream"] is False


def test_half_a_stop_string_is_shrunk_and_set_beside_a_request_that_works(failed, replay):
    failure = replay(failed("limits", "stop-prefix-leak").run, "--shrink").failures[0]
    assert failure["example"]["expected"] == "an end before the stop string"
    assert "when streamed" in failure["shrunk"]["conditions"]
    assert failure["works"]["body"] != failure["example"]["body"]


@pytest.mark.slow
def test_a_fault_in_the_counts_is_shown_by_its_counts(failed, replay):
    outcome = replay(failed("limits", "usage-wrong").run, "--bug-report", "bug.md")
    assert "usage-wrong is not shrunk: it takes its check to show it" in outcome.err
    assert re.search(r"which gives `usage.prompt_tokens \d+`", Path("bug.md").read_text())


def test_a_users_case_loses_all_that_does_not_matter(failed, replay):
    ask = 'Call get-item with exactly these arguments:\n{"id": "481516"}'
    chatter = [{"role": role, "content": "Nice day."} for role in ("user", "assistant")] * 4
    tier = case(
        messages=[*chatter, {"role": "user", "content": [{"type": "text", "text": ask}]}],
        tools=[*(tool(f"other_{n}") for n in range(20)), tool("get-item")],
        request={"seed": 3, "top_p": 0.9},
        expect={"tool_call": {"name": "get-item", "arguments": {"id": "481516"}}},
    )
    failure = replay(failed("cases", "hyphen-name-leaks", tier=tier).run, "--shrink").failures[0]
    body = failure["example"]["body"]
    assert (body["messages"], len(body["tools"])) == ([{"role": "user", "content": ask}], 1)
    assert {"seed", "top_p"}.isdisjoint(body)
    conditions = {"when not streamed", "with a hyphen in the tool's name"}
    assert set(failure["shrunk"]["conditions"]) == conditions


def test_a_needle_keeps_its_numbers_and_its_question(failed, replay):
    site = failed("needle", "ctx-silent-truncation", tier='needle_ctx = "8k"')
    failure = replay(site.run, "--shrink").failures[0]
    shrunk, body = failure["shrunk"], failure["example"]["body"]
    assert shrunk["bytes_after"] < 0.6 * shrunk["bytes_before"]
    assert shrunk["requests"] <= MOST_REQUESTS
    assert shrunk["conditions"][0].startswith("with a long prompt")
    site.mend()
    line = ["curl", "-s", f"{site.serve.url}/chat/completions", "--json", json.dumps(body)]
    answer = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    numbers = re.findall(r"\d{6}", failure["example"]["expected"])
    assert [each in answer for each in numbers] == [True] * 3


def test_a_case_keeps_what_its_answer_may_rest_on(failed, replay):
    messages = [
        {"role": "system", "content": "Always answer in French."},
        {"role": "user", "content": "Say hello."},
    ]
    site = failed("cases", tier=case(messages=messages, expect={"contains": "Bonjour"}))
    assert replay(site.run, "--shrink").failures[0]["example"]["body"]["messages"] == messages


def test_the_reports_curl_lines_show_the_fault_and_hold_no_secret(failed, replay, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    tier = 'api_key_env = "API_KEY"\nheaders = { x-tenant = "acme" }\ntool_batch = 2'
    site = failed("tools", "tool-leak-stream-only", tier=tier, api_key=KEY)
    assert replay(site.run, "--bug-report", "bug.md").exit == 1
    report = Path("bug.md").read_text()
    assert len(report) < 4096
    assert ("vllm 0.1.0" in report, "only when streamed" in report) == (True, True)
    assert [each for each in (KEY, "acme", str(Path.cwd())) if each in report] == []
    fails, works = (
        subprocess.run(["sh", "-c", line], capture_output=True, text=True, check=True).stdout
        for line in re.findall(r"(?m)^curl .*", report)
    )
    assert ('"function"' in fails, '"function"' in works) == (False, True)

    site.mend()
    assert replay(site.run, "--bug-report", "bug.md").exit == 0
    assert "curl" not in Path("bug.md").read_text()


def report_of(url, seen, prompt):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    failure = Failure(
        check="smoke",
        finding=finding("http-error", seen),
        example=Example(path="/chat/completions", body=body, seen=seen),
    )
    where = {"base_url": url, "replayed_urls": [url]}
    return render(Replay(tier="t", replayed_run_id="", failures=[failure], **where))


def test_no_private_host_is_in_a_report():
    seen = "gpu-7.ml.acme.com: http://worker:9000/v1, 10.2.3.4, db.ml.acme.com, [fd00::1], kv:6379"
    seen += ", http%3A%2F%2F10.2.3.4, node_10.2.3.4, ip-10-2-3-4"
    report = report_of("https://gpu-7.ml.acme.com/t/acme/v1", seen, "See wiki.corp and gpu-7.")
    private = ("gpu-7", "acme", "worker", "10.2.3.4", "10-2-3", "fd00", "kv:", "wiki")
    assert [each for each in private if each in report] == []
    assert "http://localhost:8000/v1/chat/completions" in report


@pytest.mark.parametrize("padding", [0, 140_000])
def test_what_a_serve_or_a_user_wrote_stays_text(padding):
    prompt = f"{MARKUP} '$(touch ran)' `touch ran`\nEND\n" + "x " * padding
    tokens = MarkdownIt().parse(report_of("http://localhost:1/v1", MARKUP, prompt))
    inline = {child.type for token in tokens for child in token.children or ()}
    assert inline == {"text", "code_inline"}
    [script] = [token.content for token in tokens if token.type == "fence"]
    echo = 'curl() { for last; do :; done; [ "$last" = @- ] && cat || printf %s "$last"; }\n'
    sent = subprocess.run(["sh"], input=echo + script, capture_output=True, text=True, check=True)
    assert json.loads(sent.stdout)["messages"][0]["content"] == prompt
    assert not Path("ran").exists()
