"""Streams that hold each other's events are named as such, over every API."""

import pytest

from preflight.grade.rules import scan
from preflight.wire.reply import Reply
from tests.proxies import rewriting

NARROW = "options.isolation.widths = [4]"


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_the_crossing_is_the_only_cause(api, sim, gate):
    tier = f'api = "{api}"\n{NARROW}'
    healthy = gate(sim(), "isolation", tier=tier)
    assert (healthy.exit, healthy.codes) == (0, set())
    assert "4 streamed calls at once" in healthy.result("isolation")["detail"]
    outcome = gate(sim("streams-crossed"), "isolation", tier=tier)
    assert (outcome.exit, outcome.causes) == (1, ["streams-crossed"])


@pytest.mark.slow
def test_a_replay_finds_the_crossing_again_and_then_its_repair(sim, gate, cli):
    serve = sim("streams-crossed")
    outcome = gate(serve, "isolation", tier=f'api = "messages"\n{NARROW}')

    def replayed():
        failures = cli("replay", f"evidence/fast/{outcome.json['run_id']}", "--json").json[
            "failures"
        ]
        return {f["outcome"] for f in failures if f["finding"]["code"] == "streams-crossed"}

    assert replayed() == {"still-failing"}
    serve.settings.faults = ()
    assert replayed() == {"fixed"}


@pytest.mark.parametrize("fault", ["no-tool-parser", "tools-dropped", "tool-markup-leak"])
def test_a_serve_that_makes_no_calls_is_judged_by_its_text(fault, sim, gate):
    outcome = gate(sim(fault), "isolation", tier=NARROW)
    assert (outcome.exit, outcome.codes) == (0, set())


def test_a_name_that_the_model_gets_wrong_is_no_crossing(sim, gate):
    serve = sim(through=rewriting(r"find_order_\d+", "find_order"))
    assert gate(serve, "isolation", tier=NARROW).codes == set()


@pytest.mark.parametrize(
    ("ids", "fields", "is_crossed"),
    [
        ("aba", {}, True),
        ("ab", {}, False),  # A router tried another backend.
        ("abcdefga", {}, False),  # Each chunk has a random id, and two are equal by chance.
        ("aba", {"n": 2}, False),
    ],
)
def test_only_a_return_to_an_earlier_id_is_a_crossing(ids, fields, is_crossed):
    reply = Reply({"stream": True} | fields, chunk_ids=list(ids), delta_times=[0.0] * 8)
    assert ("streams-crossed" in {problem.code for problem in scan(reply)}) == is_crossed
