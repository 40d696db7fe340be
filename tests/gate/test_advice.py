"""Who gets the blame, and whether the fix asks for what is there already."""

import re

import pytest

from preflight.evidence.codes import GIVEN, catalogue
from preflight.sim import model
from tests.live.servers import free_port
from tests.proxies import intercepting, rewriting


def fix_of(outcome, code):
    return next(each["fix"] for each in outcome.findings if each["code"] == code)


def test_every_condition_of_a_fix_is_a_known_one():
    assert {key for code in catalogue().values() for key in code.given} == set(GIVEN)


@pytest.mark.parametrize("command", ["run", "bench", "pool"])
def test_a_wrong_key_is_not_told_to_set_one(command, sim, cli, monkeypatch):
    monkeypatch.setenv("KEY", "sk-wrong")
    words = [command, "--base-url", sim(api_key="sk-right").url, "--json"]
    assert "--api-key-env" in fix_of(cli(*words), "auth-rejected")
    assert "A key was sent" in fix_of(cli(*words, "--api-key-env", "KEY"), "auth-rejected")


def test_an_expired_wait_is_not_told_to_wait(gate):
    url = f"127.0.0.1:{free_port()}"
    assert "add --wait" in fix_of(gate(url), "unreachable")
    assert "did not come up" in fix_of(gate(url, None, "--wait", 0.1), "unreachable")


@pytest.mark.parametrize(
    ("checks", "code", "off", "partly_on"),
    [
        ("smoke", "think-tag-leak", "think-in-content", "think-leak-stream-only"),
        ("tools", "tool-markup-leak", "tool-markup-leak", "tool-leak-stream-only"),
    ],
)
def test_a_parser_that_works_is_not_told_to_be_set(checks, code, off, partly_on, sim, gate):
    assert "-parser" in fix_of(gate(sim(off), checks, "--tool-batch", 2), code)
    assert "-parser" not in fix_of(gate(sim(partly_on), checks, "--tool-batch", 2), code)


def test_a_reasoning_parser_that_takes_the_answer_stays_if_it_works_elsewhere(sim, gate):
    serve, code = sim("answer-in-reasoning"), "answer-in-reasoning"
    always = fix_of(gate(serve, "smoke", "--thinking-mode", "disabled"), code)
    assert "Drop --reasoning-parser" in always
    assert "keep it on" in fix_of(gate(serve, "reasoning"), code)


def test_a_leaked_token_in_every_reply_is_not_the_models_limit(sim, gate):
    outcome = gate(sim("special-token-leak"), "limits,copy,roles,smoke")
    assert (outcome.causes[0], "model-limit" in outcome.codes) == ("control-token-leak", False)


def test_another_requests_answer_is_not_the_models_limit(sim, gate):
    serve, first = sim(), []
    answer = serve.engine.answer

    def repeat_the_first(exchange):
        if re.search(r"order number is \d", exchange.turns[-1].text):
            first.append(exchange.turns)
        exchange.turns = first[0] if first else exchange.turns
        answer(exchange)

    serve.engine.answer = repeat_the_first
    outcome = gate(serve, "smoke,limits,roles")
    assert (outcome.causes[0], "model-limit" in outcome.codes) == ("cross-request-leak", False)


def test_a_control_elsewhere_is_not_judged_on_a_serve_that_spoils_replies(sim, gate):
    async def misspell(scope, body):
        if "chat" in scope["path"] and "response_format" not in body:
            body["messages"][-1]["content"] = body["messages"][-1]["content"].replace("two", "too")

    through = rewriting(r'"content": "(\d{6})"', r'"content": "</think>\1"', intercepting(misspell))
    outcome = gate(sim(through=through), "smoke,copy")
    assert outcome.causes == ["think-tag-leak"]
    assert [each["code"] for each in outcome.result("copy")["findings"]] == ["not-judged"]


def test_a_stream_that_ends_early_is_made_long_or_proves_nothing(sim, gate):
    def terse(*words):
        async def cut(scope, body):
            if body.pop("ignore_eos", 0) and body["messages"][0]["content"].startswith(words):
                body["messages"][0]["content"] = "Count from 1 to 5"

        return sim(through=intercepting(cut))

    assert gate(terse("Count"), "stream").result("stream")["metrics"]["chunks"] == 300
    outcome = gate(terse("Count", "Repeat"), "stream")
    assert (outcome.exit, outcome.codes) == (3, {"model-limit"})


@pytest.mark.parametrize(("loop", "code"), [(", 𠮷野", "model-limit"), ("!?", "repetition")])
def test_a_model_stuck_on_a_rare_character_is_told_from_garbage(loop, code, sim, gate, monkeypatch):
    """Granite 350M does the first, on vLLM and on SGLang."""
    prose = model._prose

    def stuck(exchange, said):
        start, rare, _ = prose(exchange, said).partition("𠮷野")
        return start + rare + loop * 300 * bool(rare)

    monkeypatch.setattr(model, "_prose", stuck)
    assert gate(sim(), "copy").codes == {code}


def test_a_model_that_calls_a_tool_in_place_of_answering_is_the_cause(sim, gate):
    async def eager(scope, body):
        if "chat" in scope["path"] and body.get("tools"):
            body["tool_choice"] = "required"

    outcome = gate(sim(through=intercepting(eager)), "roles")
    assert (outcome.exit, outcome.causes) == (3, ["model-limit"])
