import asyncio

import anyio
import pytest
from starlette.responses import JSONResponse, Response

import preflight
from tests.live.servers import free_port
from tests.proxies import intercepting, rewriting


def most_at_once(observations):
    spans = [(each["timings"]["start_s"], each["timings"]["end_s"]) for each in observations]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def test_the_default_checks_overlap_and_a_last_request_shows_survival(sim, gate):
    held, all_came = [], asyncio.Event()

    async def hold_until_all_have_come(scope, body):
        # The opening request and those that time or size a prompt have a small cap.
        if body.get("max_tokens", 0) > 16:
            held.append(body)
            if len(held) == 28:
                all_came.set()
            await all_came.wait()

    serve = sim(through=intercepting(hold_until_all_have_come))
    outcome = gate(serve, tier='needle_ctx = "2k"\nshared_prefix_tokens = 300\ntimeout = 60')
    assert [each["name"] for each in outcome.json["results"]] == [
        "smoke",
        "json",
        "needle",
        "tools",
    ]
    assert most_at_once(outcome.json["observations"]) == 28
    assert outcome.json["observations"][-1]["check"] == "survival"
    assert outcome.exit == 0


def test_tool_requests_share_a_prefix_and_differ_in_their_value(sim, gate):
    outcome = gate(serve := sim(), "tools")
    batch = [request for request in serve.requests if "tools" in request][:20]
    assert len({request["messages"][0]["content"] for request in batch}) == 1
    assert len({request["messages"][1]["content"] for request in batch}) == 20
    assert sum(request["stream"] for request in batch) == 10
    assert {request["tool_choice"] for request in batch} == {"auto"}
    assert 5000 < outcome.observations("tools")[0]["usage"]["prompt_tokens"] < 5300
    assert outcome.result("tools")["detail"] == "20/20 calls right, 19 from the cached prefix"


def test_failing_requests_come_first(sim, gate):
    outcome = gate(sim("tool-finish-stop"), "tools")
    assert outcome.result("tools")["detail"].startswith("10/20")
    assert all(each["streamed"] and each["curl"] for each in outcome.json["observations"][:10])


@pytest.mark.slow
def test_a_check_that_passes_alone_stays_failed(sim, gate):
    outcome = gate(sim("batch-only-garbage", ttft_ms=60), "tools", "--tool-batch", 8)
    result = outcome.result("tools")
    assert (outcome.exit, result["status"], result["alone"]) == (1, "fail", "pass")
    assert "passes-alone" in outcome.codes
    assert most_at_once([each for each in outcome.observations("tools") if each["alone"]]) == 1


def test_an_exclusive_check_runs_after_the_others(sim, gate):
    outcome = gate(sim(ttft_ms=30), "cache,smoke")
    smoke_ended = max(each["timings"]["end_s"] for each in outcome.observations("smoke"))
    assert outcome.observations("cache")[0]["timings"]["start_s"] > smoke_ended


def test_max_concurrency_holds_across_checks(sim, gate):
    outcome = gate(sim(ttft_ms=10), tier="max_concurrency = 3")
    assert (outcome.exit, most_at_once(outcome.json["observations"])) == (0, 3)


@pytest.mark.slow
def test_a_timeout_in_a_moving_queue_is_inconclusive(sim, gate):
    outcome = gate(sim(slots=1, ttft_ms=200), "tools", "--timeout", 2.5)
    assert (outcome.exit, outcome.causes) == (3, ["queue-timeout"])


@pytest.mark.slow
def test_a_timeout_alone_fails(sim, gate):
    async def hang_on_long_prompts(scope, body):
        if "chat" in scope["path"] and len(str(body)) > 100_000:
            await asyncio.sleep(30)

    outcome = gate(sim(through=intercepting(hang_on_long_prompts)), "smoke,needle", "--timeout", 1)
    assert (outcome.exit, outcome.causes) == (1, ["timeout"])
    assert outcome.result("smoke")["passed"]


def test_the_deadline_ends_a_run_inconclusively(sim, gate):
    outcome = gate(sim("hangs"), None, "--deadline", 0.5)
    assert (outcome.exit, outcome.causes) == (3, ["out-of-time"])
    assert outcome.observations("opening")[0]["error"].startswith("abandoned")


def test_an_unreachable_serve_is_inconclusive(gate):
    outcome = gate(f"127.0.0.1:{free_port()}")
    assert (outcome.exit, outcome.causes) == (3, ["unreachable"])
    assert {result["status"] for result in outcome.json["results"]} == {"inconclusive"}


def test_a_web_page_is_not_a_serve(host, gate):
    outcome = gate(host(Response("<html>Welcome</html>")), tier='model = "m"')
    assert (outcome.exit, outcome.causes) == (3, ["no-models"])


def test_wait_outlasts_a_serve_that_is_loading(sim, gate):
    refusals = []

    async def loading(scope, body):
        if len(refusals) < 3:
            refusals.append(scope["path"])
            return JSONResponse({"error": {"message": "Loading model"}}, 503)
        return None

    serve = sim(through=intercepting(loading))
    assert gate(serve, "smoke").causes == ["serve-loading"]
    assert gate(serve, "smoke", "--wait", 20).exit == 0


def test_a_redirect_is_not_followed(sim, gate):
    elsewhere = sim()

    async def redirect(scope, body):
        target = {"location": f"{elsewhere.url}/chat/completions"}
        return Response(status_code=307, headers=target) if "chat" in scope["path"] else None

    assert gate(sim(through=intercepting(redirect)), "smoke").causes == ["http-error"]
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("faults", "code"), [((), "model-not-found"), (("any-model-name-ok",), "model-not-listed")]
)
def test_a_model_that_is_not_served_fails(faults, code, sim, gate):
    outcome = gate(sim(*faults), "smoke", "--model", "other")
    assert (outcome.exit, outcome.causes) == (1, [code])


def test_a_named_check_that_does_not_apply_is_inconclusive(sim, gate):
    outcome = gate(sim(), "reasoning")
    assert (outcome.exit, outcome.causes) == (3, ["not-applicable"])


def test_a_waiver_passes_and_is_shown(sim, gate, cli):
    outcome = gate(sim("done-missing"), "smoke", tier='waive.done-missing = "our clients cope"')
    assert (outcome.exit, outcome.findings[0]["waived"]) == (0, "our clients cope")
    printed = cli("--checks", "smoke").out
    assert "WAIVED done-missing" in printed
    assert "our clients cope" in printed


def test_a_control_tells_a_weak_model_from_a_broken_serve(sim, gate):
    # This model misspells a word whenever it is free to. A grammar leaves it no such freedom.
    async def misspell(scope, body):
        if "chat" in scope["path"] and "response_format" not in body:
            body["messages"][-1]["content"] = body["messages"][-1]["content"].replace("two", "too")

    weak = gate(sim(through=intercepting(misspell)), "copy")
    assert (weak.exit, weak.causes) == (3, ["model-limit"])
    broken = gate(sim(through=rewriting(" two", " too")), "copy")
    assert (broken.exit, broken.causes) == (1, ["copy-corrupted"])


def test_a_script_can_run_the_gate(sim):
    run = anyio.run(lambda: preflight.run_gate(base_url=sim().url, checks=["smoke"]))
    assert (run.passed, run.simulated, run.checks) == (True, True, ["smoke"])


def test_no_connection_is_reused(sim, gate):
    ports = []

    async def note_port(scope, body):
        ports.append(scope["client"][1])

    gate(sim(through=intercepting(note_port)), "smoke")
    assert len(set(ports)) == len(ports) > 4
