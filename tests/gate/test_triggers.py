"""A fault that needs one feature of a request names that feature, and guesses at nothing else."""

import json
import re

import pytest

from preflight.sim.exchange import RefusalError
from tests.gate.test_forms import faulty  # noqa: F401

GUESSES = re.compile(r"numerics|quantisation|weak|proxy")
SMALL = "tool_batch = 2\nshared_prefix_tokens = 300"
CACHED = "a prompt that the serve has cached"
# fault: the smallest check that shows it, and its trigger
TRIGGERS = {
    "schema-loops-with-thinking": ("json", "a response_format of type json_schema and thinking"),
    "forced-call-tag-residue": ("tools", "tool_choice required"),
    "cached-prompt-empty": ("tool-values", CACHED),
    "hyphen-name-leaks": ("forms", "a call to make, a hyphen in the tool's name and no stream"),
    "call-leaks-without-thinking": (
        "forms",
        "a call to make, a system message and thinking turned off",
    ),
}


def first_cause(outcome):
    assert outcome.exit == 1
    return outcome.json["causes"][0]["finding"]


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(fault, marks=[pytest.mark.slow] if check == "forms" else [])
        for fault, (check, _) in TRIGGERS.items()
    ],
)
def test_the_trigger_is_the_first_cause(fault, sim, gate):
    check, trigger = TRIGGERS[fault]
    found = first_cause(gate(sim(fault), check, tier=SMALL))
    assert found["trigger"] == trigger
    assert found["message"].startswith(f"only with {trigger}: ")
    assert not GUESSES.search(found["fix"])


def test_a_fault_of_every_request_keeps_its_own_fix(sim, gate):
    assert gate(sim(), "json").observations("triggers") == []
    found = first_cause(gate(sim("nan-exclamations"), "json"))
    assert (found["code"], found["trigger"]) == ("repetition", None)
    assert "quantisation" in found["fix"]


def test_a_fault_that_strikes_once_has_no_trigger(faulty, gate):  # noqa: F811
    struck = []

    def once(exchange):
        if exchange.schema and not struck:
            struck.append(exchange)
            exchange.content = "!" * 900

    outcome = gate(faulty("model", once), "json")
    assert outcome.observations("triggers")
    assert (outcome.causes[0], first_cause(outcome)["trigger"]) == ("repetition", None)


def test_the_default_checks_send_a_tool_result_that_is_not_ascii(faulty, gate):  # noqa: F811
    def crashes(exchange):
        if any(turn.role == "tool" and not turn.text.isascii() for turn in exchange.turns):
            raise RefusalError(500, "UnicodeEncodeError")

    found = first_cause(gate(faulty("template", crashes), "tools", tier=SMALL))
    assert found["trigger"] == "non-ASCII text in a tool's result"
    assert "call ids" not in json.dumps(found)


@pytest.mark.deep
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("fault", TRIGGERS)
def test_every_seed_finds_the_trigger_among_all_checks(fault, seed, sim, cli):
    outcome = cli("--base-url", sim(fault).url, "--checks", "all", "--seed", seed, "--json")
    assert first_cause(outcome)["trigger"] == TRIGGERS[fault][1]
