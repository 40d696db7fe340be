"""The search for the highest rate counts only right answers, and stays below saturation."""

import math
from itertools import count
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from preflight.evidence.latency import Record
from preflight.latency.steps import GROWING, queue_growth
from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.settings import SimSettings
from tests.conftest import write_config
from tests.evals.conftest import Mortal
from tests.proxies import intercepting
from tests.queues import searched_limit, true_limit

GENEROUS = "latency = { ttft_p95_ms = 600000, prompt_tokens = 100, output_tokens = 16 }"


@pytest.fixture
def search(cli, tolerates_lag, monkeypatch):
    """Search with small loads, and with no verdict that depends on the machine's speed."""
    monkeypatch.setattr("preflight.latency.steps._BUSY_CLIENT", math.inf)
    monkeypatch.setattr("preflight.latency.steps.GROWING", math.inf)
    monkeypatch.setattr("preflight.latency.rate_search._MOST_REQUESTS", 72)

    def run(serve, *flags, tier=GENEROUS):
        write_config(serve.url, tier)
        return cli("bench", "--max-rate", "--requests", 72, "--seed", 1, "--json", *flags)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("slots", "wait"), [(4, 2), (4, 1000)])
def test_a_known_limit_is_found_within_a_tenth_and_below_saturation(slots, wait):
    known = true_limit(slots, 1, wait)
    for seed in range(3):
        found = searched_limit(slots, 1, wait, seed)
        assert (found == pytest.approx(known, rel=0.1), found < slots) == (True, True)


def test_a_rising_latency_is_a_growing_queue():
    def growth(rise):
        ttfts = (900 + 200 * (n % 3) + rise * n for n in range(90))
        return queue_growth([Record(start=n, status="ok", ttft_ms=t) for n, t in enumerate(ttfts)])

    assert growth(0) < GROWING < growth(50) == pytest.approx(0.05)


@pytest.mark.slow
def test_a_search_reports_and_draws_its_rate(sim, search):
    outcome = search(sim(slots=2, ttft_ms=10), "--html", "r.html")
    result = outcome.json
    assert (outcome.exit, result["limited_by"]) == (0, "throughput")
    # Each request holds one of two slots for at least 25 ms.
    assert 0 < result["max_rate"] < 80
    assert result["steps"][-1]["right"] == result["requests"] == 72
    assert "ttft_p95 by requests a second" in Path("r.html").read_text()


def answering_wrongly(serve, is_wrong):
    """Drop the number from the prompts of some requests, so that a fluent answer is wrong."""
    answer = serve.engine.answer

    def forgetful(exchange):
        if is_wrong():
            exchange.turns[-1].text = exchange.turns[-1].text.replace("number is", "numbers are")
        return answer(exchange)

    serve.engine.answer = forgetful
    return serve


@pytest.mark.slow
def test_quick_wrong_answers_are_not_counted(sim, search, monkeypatch):
    monkeypatch.setattr("preflight.latency.rate_search._DESCENT", 0.01)
    outcome = search(answering_wrongly(sim(), lambda: True))
    assert (outcome.exit, outcome.codes, outcome.json["max_rate"]) == (1, {"wrong-answer"}, None)

    # This serve is right in the first load, and in no later one.
    serve = sim(slots=1)
    numbered = lambda: sum("order number" in str(body) for body in serve.requests)  # noqa: E731
    outcome = search(answering_wrongly(serve, lambda: numbered() > 40))
    assert (outcome.exit, outcome.codes) == (1, {"wrong-answer"})
    assert (outcome.json["max_rate"], outcome.json["limited_by"]) == (None, "answers")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "exit", "code"),
    [
        ("sse-comments", 1, "batch-corrupts"),
        ("nan-exclamations", 1, "repetition"),
        (None, 0, "rate-limited"),
    ],
)
def test_overload_may_cause_refusals_but_no_wrong_replies(fault, exit, code, sim, search):
    numbers = count(1)
    broken = make_app(SimEngine(SimSettings(faults=(fault,)))) if fault else JSONResponse({}, 429)

    async def spoil_the_second_load(scope, body):
        if "order number" in str(body) and 30 < next(numbers) < 48:
            turn = body["messages"][-1]
            turn["content"] = turn["content"].replace("number is", "numbers are")
            return broken
        return None

    outcome = search(sim(slots=1, through=intercepting(spoil_the_second_load)))
    assert (outcome.exit, outcome.codes, outcome.json["max_rate"] > 0) == (exit, {code}, True)


@pytest.mark.slow
def test_a_serve_that_dies_during_the_search_is_no_pass(sim, search):
    outcome = search(sim(through=Mortal(45)))
    assert (outcome.exit, "serve-died" in outcome.codes) == (3, True)


@pytest.mark.slow
def test_no_rate_holds_on_a_serve_that_is_too_slow_alone(sim, search):
    outcome = search(
        sim(itl_ms=2), tier=GENEROUS.replace("ttft_p95_ms = 600000", "ttft_p50_ms = 0.001")
    )
    assert (outcome.exit, outcome.codes) == (1, {"latency-over-limit"})


@pytest.mark.slow
def test_a_client_that_is_the_limit_says_so(sim, search, monkeypatch):
    monkeypatch.setattr("preflight.latency.steps._BUSY_CLIENT", 0)
    outcome = search(sim(slots=1))
    assert (outcome.exit, outcome.codes) == (3, {"client-bottleneck"})
    assert (outcome.json["limited_by"], outcome.json["max_rate"] > 0) == ("client", True)


def test_a_search_needs_a_limit_and_sets_its_own_pace(sim, search):
    serve = sim()
    assert "needs a limit" in search(serve, tier="").err
    assert "own pace" in search(serve, "--rate", 5).err
    assert (search(serve, "--dry-run").exit, serve.requests) == (0, [])


@pytest.mark.slow
def test_capacity_qualifies_no_session_that_is_over_the_limits(sim, cli):
    def grid(limit):
        write_config(sim(ttft_ms=20).url, f"latency = {{ ttft_p95_ms = {limit} }}")
        return cli("capacity", "--depths", "1k", "--concurrency", 1, "--json")

    within, over = grid(600_000), grid(10)
    assert (within.exit, within.json["envelope"]) == (0, [{"sessions": 1, "depth": 1024}])
    assert (over.exit, over.codes, over.json["envelope"]) == (1, {"sessions-slow"}, [])
