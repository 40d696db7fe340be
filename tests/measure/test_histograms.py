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
    def run(control, canary, *, prefix="sglang", restart_at=None):
        """Each arm's cumulative bucket counts for one step."""

        async def query_range(request):
            asked = request.query_params
            name, job = re.fullmatch(r'(.*)\{job="(\w+)".*', asked["query"]).groups()
            counts = {"old": control, "new": canary}.get(job)
            if not counts or not re.fullmatch(f"{prefix}:.*_bucket", name):
                return JSONResponse({"data": {"result": []}})
            moments = [float(asked["start"]) + step * int(asked["step"]) for step in range(41)]
            ages = [step % (restart_at or 99) + 1 for step in range(41)]
            result = [
                {
                    "metric": {"le": edge},
                    "values": [[m, str(count * a)] for m, a in zip(moments, ages, strict=True)],
                }
                for edge, count in zip(EDGES, counts, strict=True)
            ]
            return JSONResponse({"data": {"result": result}})

        url = host(Starlette(routes=[Route("/api/v1/query_range", query_range)]))
        arms = ["--control", '{job="old"}', "--canary", "job=new"]
        return cli(
            "canary", "--prometheus", url.removesuffix("/v1"), *arms, "--window", "4h", "--json"
        )

    return run


@pytest.mark.parametrize("prefix", ["vllm", "sglang"])
def test_like_arms_pass_across_a_restart(prefix, canary):
    outcome = canary(USUAL, USUAL, prefix=prefix, restart_at=25)
    assert (outcome.exit, outcome.codes) == (0, {"errors-unknown"})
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


def test_a_selector_that_matches_nothing_is_refused(canary):
    outcome = canary(USUAL, None)
    assert (outcome.exit, 'for {job="new"}' in outcome.err) == (2, True)
