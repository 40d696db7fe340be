"""The Prometheus comparison, on scripted series. tests/live has it on a real Prometheus."""

import re

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

EDGES = ("0.1", "0.25", "0.5", "+Inf")
USUAL = (50, 95, 100, 100)


@pytest.fixture
def canary(host, cli):
    def run(control, canary, *, prefix="sglang", restart_at=None, unscraped=(), aborted=None):
        """Each arm's cumulative bucket counts for one step. `aborted` is the canary's, by step."""

        async def query_range(request):
            asked = request.query_params
            name, job = re.fullmatch(r'(.*)\{job="(\w+)".*', asked["query"]).groups()
            counts = {"old": control, "new": canary}.get(job)
            grown = {step: step % (restart_at or 99) + 1 for step in range(41)}
            rows = {}
            if counts and re.fullmatch(f"{prefix}:.*_bucket", name):
                rows = {
                    edge: {step: count * age for step, age in grown.items()}
                    for edge, count in zip(EDGES, counts, strict=True)
                }
            elif aborted and name == "sglang:num_requests_total":
                rows = {"": {step: counts[-1] * age for step, age in grown.items()}}
            elif aborted and (name, job) == ("sglang:num_aborted_requests_total", "new"):
                rows = {"": aborted}
            start, length = float(asked["start"]), int(asked["step"])
            result = [
                {
                    "metric": {"le": edge},
                    "values": [
                        [start + step * length, str(value)]
                        for step, value in values.items()
                        if step not in unscraped
                    ],
                }
                for edge, values in rows.items()
            ]
            return JSONResponse({"data": {"result": result}})

        url = host(Starlette(routes=[Route("/api/v1/query_range", query_range)]))
        arms = ["--control", '{job="old"}', "--canary", "job=new"]
        return cli(
            "canary", "--prometheus", url.removesuffix("/v1"), *arms, "--window", "4h", "--json"
        )

    return run


@pytest.mark.parametrize("prefix", ["vllm", "sglang"])
def test_like_latencies_pass_across_a_restart_and_uncounted_errors_do_not(prefix, canary):
    outcome = canary(USUAL, USUAL, prefix=prefix, restart_at=25)
    assert (outcome.exit, outcome.codes) == (3, {"errors-unknown"})
    assert [metric["verdict"] for metric in outcome.json["metrics"]][:4] == ["pass"] * 4
    assert outcome.json["canary"]["requests"] == 4000


def test_a_heavier_tail_fails_at_the_named_edge(canary):
    outcome = canary(USUAL, (50, 85, 100, 100))
    tail = outcome.json["metrics"][1]
    assert (outcome.exit, outcome.findings[0]["code"]) == (1, "canary-slower")
    assert [tail[key] for key in ("edge_ms", "control", "canary", "verdict")] == [
        250,
        0.05,
        0.15,
        "fail",
    ]
    assert outcome.json["metrics"][0]["verdict"] == "pass"


def test_a_control_within_one_bucket_is_judged_at_its_upper_edge(canary):
    assert canary((0, 100, 100, 100), (0, 0, 100, 100)).exit == 1
    assert "buckets-coarse" in canary((0, 100, 100, 100), (0, 100, 100, 100)).codes


def test_failures_count_from_zero_where_they_made_their_series(canary):
    outcome = canary(USUAL, USUAL, aborted=dict.fromkeys(range(20, 41), 90))
    assert (outcome.exit, outcome.json["canary"]["errors"]) == (3, 90)
    assert outcome.codes == {"canary-unsettled", "errors-unknown"}


def test_the_request_rate_leaves_out_the_time_when_an_arm_was_not_scraped(canary):
    rate = canary(USUAL, USUAL, unscraped=range(21, 41)).json["confounds"][0]
    assert (rate["name"], rate["control"]) == ("request_rate", pytest.approx(100 / 360))


def test_a_selector_that_matches_nothing_is_refused(canary):
    outcome = canary(USUAL, None)
    assert (outcome.exit, 'for {job="new"}' in outcome.err) == (2, True)
