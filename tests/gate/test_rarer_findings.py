"""Findings that no fault of the simulator gives: each test builds its own broken serve."""

import json
import re

import pytest
from starlette.responses import JSONResponse

from preflight.sim import model
from tests.proxies import intercepting, rewriting


def too_long(scope, body):
    return "chat" in scope["path"] and len(json.dumps(body)) > 10_000


@pytest.fixture
def tampering(monkeypatch):
    """Change what the simulated model answers, before it is decoded and framed."""

    def install(tamper):
        answer = model.answer
        monkeypatch.setattr(model, "answer", lambda exchange: (answer(exchange), tamper(exchange)))

    return install


def test_a_prompt_over_the_limit_that_gets_an_answer(sim, gate):
    async def cut(scope, body):
        if too_long(scope, body):
            body["messages"][-1]["content"] = body["messages"][-1]["content"][-1000:]

    outcome = gate(sim(context=4096, through=intercepting(cut)), "overflow")
    assert outcome.codes == {"overflow-accepted"}


def test_a_prompt_over_the_limit_that_gets_a_500(sim, gate):
    async def crash(scope, body):
        if too_long(scope, body):
            return JSONResponse({"error": {"message": "index out of range"}}, 500)
        return None

    outcome = gate(sim(context=4096, through=intercepting(crash)), "overflow")
    assert outcome.codes == {"overflow-unclean"}


def test_a_call_without_arguments_that_has_an_empty_string(sim, gate):
    outcome = gate(sim(through=rewriting(r'"arguments": "\{\}"', '"arguments": ""')), "tool-values")
    assert (outcome.exit, outcome.codes) == (0, {"tool-arguments-empty"})


def test_a_reply_without_usage(sim, gate):
    assert gate(sim(through=rewriting('"usage"', '"unused"')), "smoke").codes == {"usage-missing"}


def test_one_call_where_two_were_asked_for(sim, gate, tampering):
    tampering(lambda exchange: setattr(exchange, "calls", exchange.calls[:1]))
    assert gate(sim(), "streaming-tools").codes == {"parallel-calls-unused"}


def test_a_call_with_another_value(sim, gate, tampering):
    def miscopy(exchange):
        for call in exchange.calls:
            call.arguments = dict.fromkeys(call.arguments, "1")

    tampering(miscopy)
    assert "tool-call-wrong" in gate(sim(), "tools").causes


def test_a_system_message_that_is_counted_and_ignored(sim, gate, tampering):
    def ignore(exchange):
        if exchange.turns[0].role == "system":
            exchange.content = re.sub(r"\d+", "unknown", exchange.content)

    tampering(ignore)
    assert gate(sim(), "roles").codes == {"message-unheeded"}


def test_a_stream_that_only_the_official_client_cannot_read(sim, gate):
    without_index = rewriting(r'"choices": \[\{"index": 0, "delta"', '"choices": [{"delta"')
    outcome = gate(sim(through=without_index), "smoke,sdk")
    assert (outcome.exit, outcome.causes) == (1, ["sdk-rejected"])
    assert outcome.result("smoke")["passed"]


@pytest.mark.slow
def test_work_that_goes_on_after_its_client_left(sim, gate, monkeypatch):
    monkeypatch.setattr("preflight_checks.stream._DISCONNECT_POLL_S", 0)
    monkeypatch.setattr("preflight_checks.stream._GRACE_S", 0.5)
    outcome = gate(sim("abort-holds-slot", itl_ms=4), "stream")
    assert outcome.codes == {"abandoned-work-continues"}


@pytest.mark.slow
def test_checks_that_a_dead_serve_never_got(sim, gate):
    tier = "timeout = 3\nshared_prefix_tokens = 0"
    outcome = gate(sim("engine-dead-health-ok"), "tools,overflow", tier=tier)
    assert [each["code"] for each in outcome.result("overflow")["findings"]] == ["not-run"]
    assert (outcome.exit, outcome.causes[0]) == (1, "serve-died")


def test_sessions_too_brief_to_be_seen_together(sim, cli, monkeypatch):
    # With one slot they never overlap, and the serve has no gauge that would show a queue.
    monkeypatch.setattr("preflight.capacity.overlap._BRIEF_S", 60)
    serve = sim(slots=1, through=rewriting("vllm:", "other:"))
    grid = ["--depths", "2k", "--concurrency", "2"]
    outcome = cli("capacity", "--base-url", serve.url, *grid, "--json")
    assert (outcome.exit, outcome.codes) == (3, {"overlap-unproven"})
    assert outcome.json["envelope"] == []
