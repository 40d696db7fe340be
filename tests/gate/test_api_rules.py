"""Each API's own forms and rules, beyond what the simulator's faults show."""

import sys

import httpx
import pytest
from starlette.responses import JSONResponse, Response

from tests.proxies import intercepting, rewriting, without_routes

MESSAGES, RESPONSES = 'api = "messages"', 'api = "responses"'


def watching(sent):
    async def keep(scope, body):
        sent.append((dict(scope["headers"]), body))

    return intercepting(keep)


@pytest.mark.parametrize(
    ("pattern", "replacement", "code"),
    [
        (r"event: \w+\n", "", "event-unnamed"),
        (r"(?s)(event: message_start.*)", r"\1\1", "event-order-wrong"),
        (r"(?s)event: message_start.*", "", "event-order-wrong"),
        (r'(message_delta".*), "usage": \{.*?\}', r"\1", "event-incomplete"),
        (r"(?s)event: message_stop.*", "", "done-missing"),
        (r"(?s)event: message_(delta|stop).*", "", "stream-cut"),
        ('"end_turn"', '"stop"', "finish-reason-invalid"),
        ("(?s)event: message_stop.*", 'event: error\ndata: {"error": "x"}\n\n', "error-inside-200"),
    ],
)
def test_a_broken_stream_of_messages(pattern, replacement, code, sim, gate):
    outcome = gate(sim(through=rewriting(pattern, replacement)), "smoke", tier=MESSAGES)
    assert (outcome.exit, outcome.causes[0]) == (1, code)


def test_a_stream_of_responses_opens_with_created(sim, gate):
    serve = sim(through=rewriting(r"(?s)event: response.created.*", ""))
    assert gate(serve, "smoke,sdk", tier=RESPONSES).causes == ["event-order-wrong"]


def test_cached_tokens_that_count_twice_are_caught(sim, gate):
    serve = sim(through=rewriting(r'"input_tokens": \d+', '"input_tokens": 450'))
    assert gate(serve, "limits", tier=MESSAGES).causes == ["usage-wrong"]


async def _crash(scope, body):
    return Response("Internal Server Error", 500) if body.get("messages") == 7 else None


async def _refuse_as_openai(scope, body):
    return JSONResponse({"error": {"message": "no"}}, 400) if body.get("messages") == 7 else None


@pytest.mark.parametrize(
    ("through", "code"),
    [
        (without_routes("/v1/messages/count_tokens"), "count-tokens-missing"),
        (rewriting(r'^(\{"input_tokens":\d+)', r"\g<1>0"), "count-tokens-inexact"),
        (
            rewriting('"stop_reason": "stop_sequence"', '"stop_reason": "end_turn"'),
            "stop-sequence-unnamed",
        ),
        (intercepting(_crash), "error-unclean"),
        (intercepting(_refuse_as_openai), "error-unclean"),
    ],
)
def test_what_only_departs_from_the_letter_of_messages_warns(through, code, sim, gate):
    outcome = gate(sim(through=through), "messages", tier=MESSAGES)
    assert (outcome.exit, outcome.codes) == (0, {code})


def test_a_tool_loop_sends_thinking_back_with_its_signature(sim, gate):
    sent = []
    assert gate(sim(thinks=True, through=watching(sent)), "tool-result", tier=MESSAGES).exit == 0
    replays = [(head, body) for head, body in sent if len(body.get("messages", ())) == 3]
    assert {body["stream"] for _, body in replays} == {False, True}
    for head, body in replays:
        (thought, call), [result] = (turn["content"] for turn in body["messages"][1:])
        assert thought["signature"] == f"signed-{len(thought['thinking'])}"
        assert (result["tool_use_id"], head[b"anthropic-version"]) == (call["id"], b"2023-06-01")


def test_the_key_goes_as_the_anthropic_client_sends_it(sim, gate, monkeypatch):
    monkeypatch.setenv("KEY", "sk-only-for-this-test")
    sent = []
    outcome = gate(sim(through=watching(sent)), "messages", tier=f'{MESSAGES}\napi_key_env = "KEY"')
    keys = {head.get(b"x-api-key") for head, body in sent if "messages" in body}
    assert (outcome.exit, keys) == (0, {b"sk-only-for-this-test"})


def test_a_serve_that_refuses_its_own_reasoning_items_fails_the_loop(sim, gate):
    async def refuse(scope, body):
        if any(item.get("type") == "reasoning" for item in body.get("input", ())):
            return JSONResponse({"error": {"message": "Unknown item."}}, 400)
        return None

    outcome = gate(sim(thinks=True, through=intercepting(refuse)), "tool-result", tier=RESPONSES)
    assert outcome.causes == ["thinking-replay-rejected"]


def test_thinking_is_switched_in_the_words_of_messages(sim, gate):
    sent = []
    serve = sim(thinks=True, through=watching(sent))
    assert gate(serve, "reasoning", tier=MESSAGES).codes == set()
    asked = [body for _, body in sent if "thinking" in body]
    assert {body["thinking"]["type"] for body in asked} == {"enabled", "disabled"}
    assert all(body["thinking"].get("budget_tokens", 0) < body["max_tokens"] for body in asked)
    assert not any("chat_template_kwargs" in body for body in asked)


def test_a_model_that_does_not_think_may_refuse_the_switch_inside_a_stream(sim, gate):
    async def refuse(scope, body):
        if body.get("thinking", {}).get("type") != "enabled":
            return None
        in_a_stream = Response('event: error\ndata: {"error": "no parser"}\n\n')
        return in_a_stream if body["stream"] else JSONResponse({"error": "no parser"}, 400)

    outcome = gate(sim(through=intercepting(refuse)), "reasoning", tier=MESSAGES)
    assert outcome.codes == {"not-applicable"}


def test_without_the_anthropic_client_sdk_says_what_to_install(sim, gate, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic.resources.messages", None)
    outcome = gate(sim(), "sdk", tier=MESSAGES)
    assert (outcome.exit, outcome.causes) == (3, ["not-applicable"])
    assert "pip install 'serve-preflight[anthropic]'" in outcome.findings[0]["message"]


def test_every_check_that_applies_passes_over_completions(sim, gate):
    outcome = gate(sim(context=9000), "all", tier='api = "completions"\nneedle_ctx = "8k"')
    assert (outcome.exit, outcome.codes) == (0, set())
    assert {"needle", "limits", "overflow"} <= set(outcome.json["checks"])
    assert "tools" not in outcome.json["checks"]


@pytest.mark.parametrize(
    ("fault", "code"),
    [("ctx-silent-truncation", "context-truncated"), ("stream-cut", "stream-cut")],
)
def test_a_fault_of_the_engine_shows_in_a_bare_prompt(fault, code, sim, gate):
    assert gate(sim(fault), tier='api = "completions"\nneedle_ctx = "8k"').causes[0] == code


def test_a_check_that_is_for_another_api_is_refused_on_a_tier(sim, gate):
    outcome = gate(serve := sim(), "tools", tier='api = "completions"')
    assert (outcome.exit, "is for chat" in outcome.err, serve.requests) == (2, True, [])


@pytest.mark.parametrize("checks", ["messages", "smoke@messages"])
def test_on_a_bare_url_a_check_brings_its_api(checks, sim, cli):
    outcome = cli("--base-url", sim().url, "--checks", checks, "--json")
    assert (outcome.exit, [each["api"] for each in outcome.json["results"]]) == (0, ["messages"])


def test_what_a_serve_supports_is_told_for_each_api(sim, gate):
    async def refuse(scope, body):
        is_refused = "top_k" in body and scope["path"].endswith("/messages")
        return JSONResponse({"error": {"message": "no top_k"}}, 400) if is_refused else None

    outcome = gate(sim(through=intercepting(refuse)), "sampling", tier='api = "chat,messages"')
    supports = outcome.json["supports"]
    assert (supports["top_k"], supports["top_k@messages"]) == ("yes", "refused")


def test_responses_is_never_sent_a_cap_below_its_smallest(sim, gate, cli):
    serve = sim(through=watching(sent := []))
    body = {"model": "sim", "input": "Hello.", "max_output_tokens": 15}
    assert httpx.post(f"{serve.url}/responses", json=body, trust_env=False).status_code == 400
    sent.clear()
    outcome = gate(serve, "limits,long-tools", tier=f'{RESPONSES}\nneedle_ctx = "4k"')
    assert (outcome.exit, outcome.codes) == (0, set())
    bench = cli("bench", "--tier", "fast", "--requests", 2, "--output-tokens", 4, "--json")
    assert bench.json["errors"] == 0
    assert min(body.get("max_output_tokens", 17) for _, body in sent) == 16
