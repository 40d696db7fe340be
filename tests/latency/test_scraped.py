"""Which of the engines' series the Prometheus canary goes by."""

import re

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

EDGES = (0.01, 0.025, 0.1, 0.25, 1, float("inf"))
HTTP = {
    "vllm": ("http_requests_total", "handler", "status", "2xx", "5xx"),
    "sglang": ("sglang:http_responses_total", "endpoint", "status_code", "200", "503"),
}


def histogram(name, times, **labels):
    """One step's growth, from how many requests took each time."""
    for edge in EDGES:
        below = sum(count for seconds, count in times.items() if seconds <= edge)
        yield f"{name}_bucket", labels | {"le": str(edge).replace("inf", "+Inf")}, below
    yield f"{name}_sum", labels, sum(seconds * count for seconds, count in times.items())


def arm(engine, tpot=0.02, refused=0, unhealthy=0, unstreamed=0, rejected=0, tokens=1099):
    model = {"model_name": "m"}
    ttft = f"{engine}:time_to_first_token_seconds"
    yield from histogram(ttft, {0.05: 50, 0.2: 45, 0.5: 5}, **model, is_streaming="true")
    yield from histogram(ttft, {0.9: unstreamed}, **model, is_streaming="false")
    yield from histogram(f"{engine}:inter_token_latency_seconds", {0.02: 999}, **model)
    if tpot:
        name = f"{engine}:request_time_per_output_token_seconds"
        yield from histogram(name, {tpot: 100}, **model)
    ended = "vllm:request_success_total" if engine == "vllm" else "sglang:num_requests_total"
    yield ended, model | {"finished_reason": "stop"}, 100
    yield f"{engine}:generation_tokens_total", model, tokens * (1 + unstreamed / 100)
    name, route, status, ok, error = HTTP[engine]
    yield name, {route: "/v1/chat/completions", status: ok.replace("2", "4")}, rejected
    yield name, {route: "/v1/chat/completions", status: ok}, 100
    yield name, {route: "/v1/chat/completions", status: error}, refused
    yield name, {route: "/health", status: error}, unhealthy


def value_at(growth, step):
    return growth(step) if callable(growth) else growth * step


def without(rows, unwanted):
    return [row for row in rows if not re.search(unwanted, f"{row[0]} {row[1]}")]


@pytest.fixture
def canary(host, cli):
    def run(old, new, also=""):
        series = [
            (name, {"job": job, "instance": f"{job}:8000"} | labels, growth)
            for job, rows in (("old", old), ("new", new))
            for name, labels, growth in rows
        ]

        async def query_range(request):
            asked = request.query_params
            wanted, _, selector = asked["query"].partition("{")
            matchers = re.findall(r'(\w+)=~?"([^"]*)"', selector)
            start, length = float(asked["start"]), int(asked["step"])
            result = [
                {
                    "metric": labels,
                    "values": [[start + n * length, str(value_at(growth, n))] for n in range(41)],
                }
                for name, labels, growth in series
                if name == wanted and all(re.fullmatch(v, labels.get(k, "")) for k, v in matchers)
            ]
            return JSONResponse({"data": {"result": result}})

        url = host(Starlette(routes=[Route("/api/v1/query_range", query_range)]))
        arms = ["--control", f"job=old{also}", "--canary", f"job=new{also}"]
        return cli("canary", "--prometheus", url.removesuffix("/v1"), *arms, "--json")

    return run


@pytest.mark.parametrize("also", ["", ",model_name=m"])
@pytest.mark.parametrize("engine", HTTP)
def test_503s_are_errors(engine, also, canary):
    outcome = canary(arm(engine), arm(engine, refused=100), also)
    assert (outcome.exit, outcome.json["metrics"][-1]["canary"]) == (1, 0.5)
    assert "canary-errors-higher" in outcome.codes


@pytest.mark.parametrize("engine", HTTP)
def test_a_health_route_and_unstreamed_requests_are_not_held_against_it(engine, canary):
    outcome = canary(arm(engine), arm(engine, unhealthy=50, unstreamed=100))
    assert (outcome.exit, outcome.codes - {"confound-differs"}) == (0, {"buckets-coarse"})


@pytest.mark.parametrize(("tpot", "metric"), [(0.02, "itl_p50"), (0.003, "itl_mean")])
def test_a_collapse_of_speculative_decoding_fails(tpot, metric, canary):
    outcome = canary(arm("vllm", tpot), arm("vllm", 3 * tpot))
    assert (outcome.exit, outcome.findings[0]["code"]) == (1, "canary-slower")
    assert outcome.findings[0]["message"].startswith(metric)


def test_an_older_release_is_compared_by_its_steps_if_they_yield_as_many_tokens(canary):
    def older(tokens):
        return arm("vllm", tpot=None, tokens=tokens)

    assert canary(older(1600), older(1600)).exit == 0
    for new in (older(1099), without(older(1600), "generation_tokens")):
        outcome = canary(older(1600), new)
        assert (outcome.exit, outcome.codes - {"buckets-coarse"}) == (3, {"itl-per-step"})


def with_an_uncounted_replica(engine):
    second = without(arm(engine), "http_")
    return [*arm(engine), *((name, labels | {"instance": "b"}, n) for name, labels, n in second)]


def with_lost_streams(engine):
    name, route, status, ok, _ = HTTP[engine]
    return [*arm(engine), (name, {route: "/v1/completions", status: ok}, 5)]


UNSEEN = {
    "no HTTP counter": (lambda engine: without(arm(engine), "http_"), "errors-unknown"),
    "only the health route": (lambda engine: without(arm(engine), "/v1/"), "errors-unknown"),
    "no ended requests": (lambda engine: without(arm(engine), "finished_"), "errors-unknown"),
    "one replica": (with_an_uncounted_replica, "errors-unknown"),
    "down": (
        lambda engine: [*arm(engine), ("up", {}, lambda step: int(step % 10 < 8))],
        "errors-unknown",
    ),
    "turned away after a 200": (with_lost_streams, "errors-unknown"),
    "4xx": (lambda engine: arm(engine, rejected=30), "canary-errors-higher"),
    "short replies": (lambda engine: arm(engine, tokens=300), "replies-shorter"),
    "no mean": (lambda engine: without(arm(engine), "_sum"), "buckets-coarse"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", UNSEEN)
@pytest.mark.parametrize("engine", HTTP)
def test_what_the_latencies_do_not_show_is_no_pass(engine, case, canary):
    slow_to_load = ("up", {}, lambda step: int(step > 5))
    assert canary(arm(engine), [*arm(engine), slow_to_load]).exit == 0
    broken, code = UNSEEN[case]
    outcome = canary(arm(engine), broken(engine))
    against = {f["code"] for f in outcome.findings if f["severity"] == "error" or f["inconclusive"]}
    assert (outcome.exit, against) == (1 if case == "4xx" else 3, {code})
