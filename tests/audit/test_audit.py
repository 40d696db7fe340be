"""An audit fails what a serve broke, however diluted, and passes what clients did."""

import json
import random
import stat
from pathlib import Path

import pytest

from preflight.audit.entry import Entry
from preflight.audit.judge import outliers, parts_over_limit
from preflight.audit.tally import Tally, total
from preflight.generate.chance import chance_of_at_least
from tests.conftest import ROOT, write_config

from .logs import (
    NOON,
    SCHEMA,
    TOOL,
    asking,
    calling,
    chunks,
    failed,
    litellm,
    pair,
    saying,
    write_log,
)

LEAK = saying("It is on its way.<|im_end|>")
STREAM, WITH_TOOLS = asking(stream=True), asking(tools=[TOOL])


@pytest.fixture
def audit(cli):
    return lambda rows, *flags: cli("audit", write_log(rows), "--json", *flags)


def message_of(outcome, code):
    return next(found["message"] for found in outcome.findings if found["code"] == code)


def sse(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


@pytest.mark.parametrize(
    ("row", "code"),
    [
        (pair(LEAK), "control-token-leak"),
        (pair(json.dumps(LEAK), json.dumps(asking())), "control-token-leak"),
        (asking(response=LEAK), "control-token-leak"),
        ({"proxy_server_request": asking(), "response": LEAK}, "control-token-leak"),
        (pair(saying("!" * 300, "length")), "repetition"),
        (pair(saying("")), "empty-reply"),
        (pair(calling('{"id": 7}'), WITH_TOOLS), "tool-schema-violated"),
        (pair(calling('{"id": "4'), WITH_TOOLS), "tool-arguments-invalid"),
        (pair(saying("{"), asking(response_format={"type": "json_object"})), "schema-violated"),
        (pair(chunks(None), STREAM), "stream-cut"),
        (pair(sse(chunks(None)), STREAM), "stream-cut"),
        (pair([*chunks(None), {"error": {"message": "dead"}}], STREAM), "error-inside-200"),
        (pair({"choices": []}), "reply-malformed"),
        (pair("<html>Sign in</html>"), "reply-malformed"),
        (pair({"status_code": 502, "body": "Bad Gateway"}), "http-error"),
        (pair({"error": {"message": "engine dead"}}), "http-error"),
        (pair({"error": {"message": "engine dead"}}, status=200), "error-inside-200"),
        (failed(0, 500), "http-error"),
        (failed(0, ""), "http-error"),
        (failed(0, 408), "timeout"),
        (failed(0, 400, "it requires --tool-call-parser"), "tool-parser-missing"),
        (pair({"data": [{"embedding": [0, 0]}]}, {"input": "a"}), "numbers-invalid"),
    ],
)
def test_a_fault_is_named_in_any_shape_of_row(row, code):
    assert [fault.code for fault in Entry(row).faults()] == [code]


def test_odd_but_legitimate_traffic_passes(audit):
    patch = {"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": "x"}
    text = {"type": "message", "content": [{"type": "output_text", "text": "Yes."}]}
    story = {"choices": [{"text": "On and on.\nuser\n" * 9, "finish_reason": "length"}]}
    graded = [
        pair(saying("<|im_end|> ends a turn."), asking("Which token ends a ChatML turn?")),
        pair(saying("ha " * 90, "length"), asking("Repeat ha forever.")),
        pair(saying(None, "content_filter")),
        pair(saying(None, refusal="I can't help with that.")),
        pair(saying(""), asking(stop=["It"])),
        pair(saying(None, "function_call", function_call={"name": "f", "arguments": "{}"})),
        pair(calling()),
        pair(saying() | {"usage": {"prompt_tokens": 20.0, "completion_tokens": 30.0}}),
        pair(calling('{"id": "4') | {"choices": saying("It", "length")["choices"]}, WITH_TOOLS),
        pair(chunks(), STREAM),
        pair(sse(chunks()) + "data: [DONE]\n\n", STREAM),
        pair(saying(), asking(stream=True, logprobs=True)),
        pair({"status": "completed", "output": [patch]}, {"input": "Fix it.", "tools": []}),
        pair(
            {"status": "completed", "output": [text]}, {"input": "So?", "previous_response_id": "r"}
        ),
        pair(story, {"prompt": "Once"}),
        pair({"data": [{"embedding": [0.6, 0.8]}]}, {"input": "a"}),
    ]
    hung_up = litellm(0, calling("{"), error_information={"error_code": "499"})
    others = [failed(0, 400), failed(0, 429), hung_up, pair(chunks(None), STREAM, status=499)]
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": "no"}}
    others.append({"params": asking(), "result": {"type": "errored", "error": error}})
    outcome = audit([*graded, *others, litellm(0, LEAK, cache_hit=True)])
    assert (outcome.exit, outcome.codes, outcome.json["graded"]) == (0, set(), len(graded))
    assert sorted(outcome.json["set_aside"].values()) == [1, 2, 3]


def test_only_the_recordings_of_misconfigured_serves_have_faults(cli):
    paths = [p for p in (ROOT / "tests/recordings").glob("*/*.json") if "get_" not in p.name]
    result = cli("audit", *paths, "--json").json
    faulty = {Path(rate["name"]).stem for rate in result["by_backend"] if rate["faulty"]}
    assert (result["skipped"], result["graded"] > 40) == ({}, True)
    assert {name for name in faulty if "misconfig" not in name} == {
        *("upstream_down", "messages_no_auto_tool_choice", "messages_wrong_reasoning_parser"),
    }


def test_the_recorded_runs_of_real_models_pass(audit):
    replies = (ROOT / "evidence/recorded").rglob("*.reply.txt")
    bodies = {
        path: json.loads(path.with_suffix("").with_suffix(".json").read_text()) for path in replies
    }
    rows = [pair(path.read_text(), body) for path, body in bodies.items() if path.read_text()]
    outcome = audit(row for row in rows if "messages" in row["request"])
    assert (outcome.exit, outcome.json["faulty"], outcome.json["graded"] > 20) == (0, 0, True)


@pytest.mark.parametrize(
    ("is_broken", "where"),
    [
        (lambda n: n % 3 == 1 and n % 20 == 0, "from http://gpu-1:8000/v1"),
        (lambda n: 600 <= n < 1200 and n % 29 == 0, "in the period from 2026-09-22 13:00 UTC"),
        (lambda n: n % 400 == 7, "with tool"),
    ],
)
@pytest.mark.slow
def test_healthy_traffic_does_not_hide_a_broken_part(is_broken, where, audit):
    def row(number, broken):
        if number % 100 == 7:
            return litellm(number, calling("{" if broken else '{"id": "1"}'), WITH_TOOLS)
        return litellm(number, LEAK if broken else None)

    assert audit(row(n, False) for n in range(30)).exit == 0
    outcome = audit((row(n, is_broken(n)) for n in range(2400)), "--max-fault-rate", "0.017")
    assert outcome.json["fault_rate"] < 0.017
    assert (outcome.exit, where in message_of(outcome, "fault-rate-high")) == (1, True)


def test_the_backend_that_stands_out_is_named_with_when_that_began(cli):
    def row(number):
        is_broken = number % 3 == 2 and number >= 180 and number % 2 == 0
        return litellm(number, LEAK if is_broken else None, startTime=NOON + 60 * number)

    outcome = cli("audit", write_log(map(row, range(300))))
    assert outcome.exit == 1
    assert "http://gpu-2:8000/v1 stands out: 20.00%" in outcome.out
    assert "That began at 2026-09-22 15:02 UTC." in outcome.out
    assert "preflight replay log.jsonl:183 --base-url URL" in outcome.out


@pytest.mark.slow
def test_faults_that_are_spread_evenly_under_the_limit_rarely_blame_a_part():
    rng, alarms, named = random.Random(1), 0, 0
    for _ in range(100):
        tally = Tally()
        for backend in "abcd":
            for hour in range(12):
                for kinds in (["in streams"], ["outside streams", "with tools"]):
                    cell = tally.cell(backend, "m", NOON + 3600 * hour, kinds)
                    cell.graded, cell.faulty = 200, sum(rng.random() < 0.007 for _ in range(200))
        alarms += any(parts_over_limit(tally.cells, 0.01))
        named += any(outliers(tally.cells))
    assert alarms + named <= 2


def test_the_binomial_tail():
    assert chance_of_at_least(8, 10, 0.5) == pytest.approx(56 / 1024)
    assert chance_of_at_least(10_300, 1_000_000, 0.01) == pytest.approx(0.00137, rel=0.05)


def test_a_long_log_is_kept_in_longer_periods(monkeypatch):
    monkeypatch.setattr("preflight.audit.tally._MOST_CELLS", 50)
    tally = Tally()
    for hour in range(1000):
        tally.cell("a", "m", NOON + 3600 * hour, ()).graded += 1
    assert (len(tally.cells) <= 50, total(tally.cells.values()).graded) == (True, 1000)


@pytest.mark.parametrize(
    "hide",
    [
        lambda n: litellm(n, saying("redacted-by-litellm")),
        lambda n: litellm(n, saying("[REDACTED]")),
        lambda n: litellm(n, {}),
        lambda n: litellm(n, "It is on its way."),
        lambda n: litellm(n, {} if n % 6 == 0 else None, api_base=f"http://gpu-{n % 6}"),
        lambda n: failed(n, 404) if n % 4 else litellm(n),
        lambda n: litellm(n, cache_hit=True),
        lambda n: {"level": "info"} if n % 2 else litellm(n),
        lambda n: [n] if n % 2 else litellm(n),
    ],
)
def test_a_log_that_hides_its_replies_is_no_pass(hide, audit):
    outcome = audit(map(hide, range(60)))
    assert (outcome.exit, "audit-incomplete" in outcome.codes) == (3, True)


def test_a_cut_last_line_is_counted_and_a_damaged_array_is_refused(cli):
    rows = [*map(litellm, range(9))]
    Path("log.jsonl").write_text(Path(write_log(rows)).read_text()[:-30])
    outcome = cli("audit", "log.jsonl", "--json")
    assert (outcome.exit, "log.jsonl:9:" in message_of(outcome, "log-left-out")) == (0, True)
    Path("log.json").write_text(json.dumps(rows, indent=1).replace("gpu-2", '"', 1))
    outcome = cli("audit", "log.json")
    assert (outcome.exit, "cut or damaged" in outcome.err) == (2, True)


def test_a_batch_is_joined_with_its_output_in_any_order(cli):
    asked = [{"custom_id": f"r{n}", "body": WITH_TOOLS} for n in range(4)]
    asked.append({"custom_id": "m", "params": asking(system="Be brief.", max_tokens=50)})
    replies = [calling(), calling("{}"), calling(), None]
    answered = [
        {"custom_id": f"r{n}", "response": {"status_code": 200 if body else 400, "body": body}}
        for n, body in enumerate(replies)
    ]
    message = {"content": [{"type": "text", "text": "Soon."}], "stop_reason": "end_turn"}
    answered.append({"custom_id": "m", "result": {"type": "succeeded", "message": message}})
    files = write_log(answered[::-1], "out.jsonl"), write_log(asked, "in.jsonl")
    result = cli("audit", *files, "--json").json
    assert (result["graded"], result["skipped"], result["by_backend"]) == (4, {}, [])
    assert [(f["code"], f["row"]) for f in result["faults"]] == [
        ("tool-schema-violated", "in.jsonl:2")
    ]
    assert [cli("audit", file).exit for file in files] == [2, 3]


def test_a_messages_request_that_litellm_sent_on_as_responses_keeps_its_schemas():
    tools = [{"type": "function", "name": "find_parcel", "parameters": SCHEMA}]
    row = litellm(0, calling("{}"), asking(max_output_tokens=50, tools=tools))
    row |= {"call_type": "anthropic_messages", "api_base": "http://u:pw@gpu:80/v1/responses"}
    entry = Entry(row)
    assert [fault.code for fault in entry.faults()] == ["tool-schema-violated"]
    assert (entry.backend, "over messages" in entry.kinds) == ("http://gpu:80/v1", True)


def test_the_route_the_limit_and_waivers_decide(audit):
    rows = [litellm(0, LEAK, asking(model="heavy")), *map(litellm, range(9))]
    assert [audit(rows, "--route", name).exit for name in ("heavy", "fast", "x")] == [1, 0, 2]
    assert [audit(rows, "--max-fault-rate", r).exit for r in ("0.1", "9%", "5")] == [0, 1, 2]
    write_config("http://localhost:1/v1", 'waive.control-token-leak = "our clients strip it"')
    assert audit(rows, "--tier", "fast").exit == 0


def test_no_prompt_or_reply_is_shown_or_kept_unless_that_is_asked_for(cli):
    log = write_log(
        [pair(saying("Ask Zelda.<|im_end|>"), asking("Zelda?")), failed(0, 500, "Zelda")]
    )
    outcome = cli("audit", log, "--html", "a.html", "--junit", "a.xml", "--markdown", "a.md")
    written = [p.read_text() for p in Path().rglob("*") if p.is_file() and p.name != log]
    assert (outcome.exit, "Zelda" in "".join([outcome.out, outcome.err, *written])) == (1, False)
    assert "Zelda" in cli("audit", log, "--show-prompts").out
    kept = Path("evidence/adhoc/audit.json")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    assert "Zelda" not in cli("report", kept).out
    assert cli("audit", log, "--output", log).exit == 2
