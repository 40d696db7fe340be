"""One source of checks, over every API."""

import json
from pathlib import Path

import pytest
from starlette.responses import Response

from preflight.wire.protocols import PROTOCOLS
from tests.conftest import write_config
from tests.proxies import intercepting, without_routes

OTHERS = [api for api, each in PROTOCOLS.items() if each.family == "conversation" and api != "chat"]


@pytest.mark.slow
@pytest.mark.parametrize("thinks", [False, True])
@pytest.mark.parametrize("api", OTHERS)
def test_every_check_passes_a_healthy_serve(api, thinks, sim, gate):
    outcome = gate(sim(thinks=thinks), "all", tier=f'api = "{api}"\nneedle_ctx = "4k"')
    assert (outcome.exit, outcome.codes) == (0, set())
    assert {each["api"] for each in outcome.json["observations"]} - {None} == {api}


@pytest.mark.parametrize(
    ("fault", "check", "code"),
    [
        ("tool-markup-leak", "tools", "tool-markup-leak"),
        ("ctx-silent-truncation", "needle", "context-truncated"),
        ("schema-ignored", "json", "schema-ignored"),
    ],
)
@pytest.mark.parametrize("api", OTHERS)
def test_a_fault_has_the_same_cause(api, fault, check, code, sim, gate):
    assert gate(sim(fault), check, tier=f'api = "{api}"').causes[0] == code


@pytest.mark.slow
def test_leaked_markup_in_a_response_is_named_for_what_it_is(sim, gate):
    outcome = gate(sim("tool-markup-leak"), "responses")
    assert outcome.causes == ["tool-markup-leak"]
    assert outcome.observations("responses")[0]["usage"]["prompt_tokens"] > 0


@pytest.mark.parametrize(
    ("events", "code"),
    [
        ([{"type": "response.output_text.delta", "delta": "1"}], "stream-cut"),
        ([{"type": "error", "message": "out of memory"}], "error-inside-200"),
        ([{"type": "response.failed", "response": {"error": "gone"}}], "error-inside-200"),
    ],
)
def test_a_broken_stream_of_responses(events, code, sim, gate):
    def through(app):
        async def proxy(scope, receive, send):
            async def swap(message):
                streams = (b"content-type", b"text/event-stream") in message.get("headers", ())
                if streams:
                    body = "".join(f"data: {json.dumps(each)}\n\n" for each in events)
                    await Response(body)(scope, receive, send)
                    swapped.append(True)
                elif not swapped:
                    await send(message)

            swapped = []
            await app(scope, receive, swap)

        return proxy

    assert gate(sim(through=through), "smoke", tier='api = "responses"').causes == [code]


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ('api = "respones"', "did you mean 'responses'?"),
        ('api = "responses"\nchecks = ["tools@chat"]', "and not 'chat'"),
        ('engine = "vlm"', "did you mean 'vllm'?"),
    ],
)
def test_an_unknown_name_is_refused(key, said, sim, gate):
    outcome = gate(serve := sim(), tier=key)
    assert (outcome.exit, said in outcome.err, serve.requests) == (2, True, [])


def test_evidence_of_one_api_does_not_vouch_for_another(sim, gate, cli):
    gate(serve := sim(), tier='checks = ["smoke"]')
    write_config(serve.url, 'checks = ["smoke"]\napi = "responses"')
    assert "api" in cli("verify", "--allow-simulated", "--json").findings[0]["message"]


def test_a_load_is_timed_over_responses(sim, cli):
    write_config(sim(itl_ms=1).url, 'api = "responses"')
    bench = cli("bench", "--requests", 4, "--output-tokens", 8, "--json").json
    assert (bench["requests"], bench["errors"]) == (4, 0)


def test_a_plugin_calls_any_route_on_the_record(sim, gate):
    Path("mine.py").write_text(
        """
from preflight import check

@check("routes")
async def routes(serve):
    counted = await serve.fetch("/tokenize", {"prompt": "one two"})
    serve.expect(counted.json["count"] == 2, "miscounted", expected=2, seen=counted)
    serve.accept(await serve.fetch("/nowhere"))
"""
    )
    outcome = gate(serve := sim(), "routes", top='plugins = ["mine.py"]')
    counted, missing = outcome.observations("routes")
    assert (outcome.causes, counted["status"], counted["api"]) == (["http-error"], 200, None)
    assert serve.url.removesuffix("/v1") + "/nowhere" in missing["curl"]
    assert " -d " not in missing["curl"]


def test_a_tier_is_gated_over_each_of_its_apis(sim, gate):
    outcome = gate(sim(), "smoke,completions", tier='api = ["chat", "messages", "completions"]')
    named = [(each["name"], each["api"]) for each in outcome.json["results"]]
    assert named == [
        ("smoke", "chat"),
        ("smoke@messages", "messages"),
        ("smoke@completions", "completions"),
        ("completions", "completions"),
    ]
    assert outcome.exit == 0


def test_an_api_that_is_not_served_fails_only_its_own_checks(sim, gate):
    serve = sim(through=without_routes("/v1/responses"))
    outcome = gate(serve, "smoke", "--api", "responses,chat")
    [cause] = outcome.json["causes"]
    assert (cause["finding"]["code"], cause["finding"]["api"]) == ("api-not-served", "responses")
    assert (outcome.exit, outcome.result("smoke")["status"]) == (1, "pass")


def test_a_bare_url_is_asked_by_what_it_speaks_and_a_tier_is_not(sim, cli, gate):
    serve = sim(through=without_routes("/v1/chat/completions"))
    outcome = cli("--base-url", serve.url, "--checks", "smoke", "--json")
    assert (outcome.exit, outcome.result("smoke")["api"]) == (0, "responses")
    assert gate(serve, "smoke").causes == ["api-not-served"]


def test_another_api_never_passes_for_a_chat_route_that_is_broken(sim, cli):
    async def broken(scope, body):
        return Response("oops", 500) if scope["path"].endswith("/chat/completions") else None

    outcome = cli("--base-url", sim(through=intercepting(broken)).url, "--json")
    assert (outcome.exit, outcome.causes) == (1, ["http-error"])
