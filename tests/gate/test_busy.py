"""A serve that has users is still checked, and gently, by every command."""

import re
from pathlib import Path
from xml.etree import ElementTree

import anyio
import pytest

from tests.conftest import write_config
from tests.replicas.conftest import listing

SMALL = "needle_ctx = 1024\ntool_batch = 6\nshared_prefix_tokens = 100\n"
STRESSFUL = {"isolation", "overflow", "latency", "sampling", "stream"}


class InFlight:
    """A proxy that counts the most requests to the model that it held at once."""

    def __init__(self):
        self.now = self.most = 0

    def __call__(self, app):
        async def counted(scope, receive, send):
            async def sent(message):
                # The client may send its next request as soon as it has the last bytes.
                self.now -= message["type"] == "http.response.start"
                await send(message)

            if not scope.get("path", "").endswith("/completions"):
                return await app(scope, receive, send)
            self.now += 1
            self.most = max(self.most, self.now)
            await anyio.sleep(0.005)
            return await app(scope, receive, sent)

        return counted


def has_users(serve, users=2):
    serve.engine.scheduler.waiting = users
    return serve


@pytest.fixture
def night(cli):
    def run(*flags):
        outcome = cli("nightly", "--json", *flags)
        [last] = outcome.json["tiers"]
        return outcome.exit, [cause["finding"]["code"] for cause in last["causes"]], last

    return run


def test_a_busy_night_runs_the_default_checks_two_requests_at_a_time(sim, night):
    serve = has_users(sim(through=(in_flight := InFlight())))
    write_config(serve.url, SMALL)
    code, causes, healthy = night()
    assert (code, causes, in_flight.most) == (0, [], 2)
    assert healthy["statuses"] == dict.fromkeys(["smoke", "json", "needle", "tools"], "pass")
    assert (healthy["left_out"], healthy["latency"]) == (["latency"], [])

    serve.settings.faults = ("tool-markup-leak",)
    code, causes, broken = night()
    assert (code, causes, in_flight.most) == (1, ["tool-markup-leak"], 2)
    assert broken["left_out_parts"] == healthy["left_out_parts"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["eval", "compare"])
def test_an_eval_and_a_comparison_are_as_gentle(command, sim, cli):
    serve = has_users(sim(through=(in_flight := InFlight())))
    sides = ["--base-url", serve.url] if command == "eval" else [serve.url, serve.url]
    words = [command, *sides, "--suites", "drift", "--samples", "8"]
    cli(*words)
    assert in_flight.most == 2
    cli(*words, "--allow-busy")
    assert in_flight.most > 2


@pytest.mark.slow
def test_an_eval_slows_down_when_users_arrive(sim, cli, monkeypatch):
    monkeypatch.setattr("preflight.send.pacing._WATCH_EVERY_S", 0.01)
    serve = sim(through=(in_flight := InFlight()), ttft_ms=20)
    answer = serve.engine.answer

    def counting(exchange):
        if len(serve.requests) == 5:
            has_users(serve, 9)
        answer(exchange)

    serve.engine.answer = counting
    assert cli("eval", "--base-url", serve.url, "--suites", "drift", "--samples", "16").exit == 0
    assert in_flight.most == 2


@pytest.mark.slow
def test_all_checks_spare_a_busy_serve_what_could_harm_it(sim, gate):
    serve = has_users(sim(context=4000))
    outcome = gate(serve, "all", "--textfile", "m.prom", "--markdown", "r.md", tier=SMALL)
    assert (outcome.exit, outcome.codes) == (0, {"left-out"})
    assert {r["name"] for r in outcome.json["results"] if r["left_out"]} == STRESSFUL
    assert not any("seed" in body for body in serve.requests)
    gauges = re.findall(
        r'left_out_since_timestamp_seconds{check="(\w+)"', Path("m.prom").read_text()
    )
    assert set(gauges) == STRESSFUL
    assert "sampling (seed)" in Path("r.md").read_text()


def test_a_check_that_is_named_and_left_out_is_no_pass(sim, gate):
    serve = has_users(sim())
    allowed = gate(serve, "sampling", "--allow-busy")
    assert (allowed.exit, any("seed" in body for body in serve.requests)) == (0, True)
    for check in ("sampling", "isolation"):
        outcome = gate(serve, f"smoke,{check}", "--junit", "r.xml", "--html", "r.html")
        assert (outcome.exit, outcome.causes) == (3, ["left-out"])
        skipped = ElementTree.parse("r.xml").find(".//testcase[@name='left out']/skipped")
        assert re.search(rf"{check}.*, since 20", skipped.text)
        assert "Left out because the serve has users" in Path("r.html").read_text()


def test_users_who_come_after_the_start_are_spared_too(sim, gate):
    serve = sim()
    answer = serve.engine.answer
    serve.engine.answer = lambda exchange: (has_users(serve), answer(exchange))
    assert gate(serve, "json,isolation").causes == ["left-out"]


@pytest.mark.slow
def test_a_check_that_is_left_out_keeps_its_last_failure(sim, gate, cli):
    serve = sim("error-inside-200", context=2000)
    first = gate(serve, "json,overflow")
    has_users(serve).settings.faults = ()
    later = [gate(serve, "json,overflow") for _ in range(2)]
    for outcome in later:
        kept = outcome.json["causes"][0]["finding"]
        assert (outcome.exit, kept["code"]) == (1, "error-inside-200")
        assert kept["kept_from"] == first.json["run_id"]
        assert outcome.result("overflow")["left_out"]["since"] == later[0].json["started_at"]

    sent = len(serve.requests)
    replay = cli("replay", f"evidence/fast/{first.json['run_id']}", "--json")
    assert (replay.exit, replay.codes) == (3, {"replay-undecided"})
    assert len(serve.requests) - sent == 2  # These two only find out that the serve answers.

    assert gate(serve, "json,overflow", "--allow-busy").exit == 0
    assert gate(serve, "json,overflow").causes == ["left-out"]


def test_an_outage_is_not_kept_as_the_failure_of_a_check_that_never_ran(sim, gate):
    serve = sim("resets")
    assert gate(serve, "isolation").codes == {"connection-lost"}
    has_users(serve).settings.faults = ()
    assert gate(serve, "isolation").codes == {"left-out"}


@pytest.mark.slow
def test_a_failure_of_a_part_is_kept_and_one_of_the_rest_is_tested_again(sim, gate):
    serve = sim("always-greedy")
    assert gate(serve, "sampling").causes == ["sampling-ignored"]
    has_users(serve).settings.faults = ()
    assert gate(serve, "sampling").causes == ["left-out"]

    answer = serve.engine.answer
    serve.engine.answer = lambda exchange: 1 / 0 if "seed" in exchange.body else answer(exchange)
    crashed = gate(serve, "sampling", "--allow-busy")
    assert (crashed.exit, crashed.causes) == (1, ["http-error"])
    assert gate(serve, "sampling").causes == ["http-error", "left-out"]


@pytest.mark.slow
def test_a_gentle_night_does_not_clear_a_failure_that_needs_load(sim, night, monkeypatch):
    serve = sim(ttft_ms=100)
    answer, scheduler = serve.engine.answer, serve.engine.scheduler

    def leaks_in_a_batch(exchange):
        serve.settings.faults = ("tool-markup-leak",) * (len(scheduler.running) > 2)
        answer(exchange)

    serve.engine.answer = leaks_in_a_batch
    write_config(serve.url, SMALL + 'nightly_checks = ["tools"]')
    assert night()[:2] == (1, ["tool-markup-leak"])
    serve.engine.answer, serve.settings.faults = answer, ("resets",)
    assert night()[:2] == (1, ["connection-lost"])
    serve.settings.faults = ()
    has_users(serve).settings.ttft_ms = 0
    code, causes, last = night()
    assert (code, causes, last["left_out"]) == (1, ["tool-markup-leak"], ["tools"])
    serve.engine.answer, serve.settings.faults = answer, ()
    assert night("--allow-busy")[:2] == (0, [])
    assert night()[:2] == (0, [])


@pytest.mark.slow
def test_a_gentle_night_is_not_enough_for_a_promotion(sim, night, cli):
    write_config(has_users(sim()).url, SMALL)
    assert night()[0] == 0
    assert cli("verify", "--allow-simulated", "--json").codes == {"evidence-weaker"}
    assert cli("--tier", "fast").exit == cli("verify", "--allow-simulated").exit == 0


def test_each_replica_is_spared_or_not_by_its_own_users(sim, gate):
    idle, busy = sim(context=2000), sim("error-inside-200", context=2000)
    assert gate(idle, "overflow", tier=listing(busy)).causes == ["error-inside-200"]
    has_users(busy).settings.faults = ()
    outcome = gate(idle, "overflow", tier=listing(busy))
    assert (outcome.exit, outcome.causes) == (1, ["error-inside-200", "left-out"])
    assert [replica["verdict"] for replica in outcome.json["replicas"]] == ["pass", "fail"]
