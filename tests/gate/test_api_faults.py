"""The faults of Messages, Responses and Completions, each with its own cause."""

import pytest

from preflight.sim.faults import FAULTS, agents
from tests.conftest import THINKER

SMALL = 'needle_ctx = "3k"\ntool_batch = 4\nshared_prefix_tokens = 300\n'
# fault: the check to run, and the root cause
FAILS = {
    "messages-end-turn-on-call": ("tools", "tool-finish-wrong"),
    "messages-index-reused": ("smoke", "block-index-wrong"),
    "messages-text-in-tool-block": ("tools", "delta-in-wrong-block"),
    "messages-tool-block-unopened": ("tools", "block-not-opened"),
    "messages-tool-block-unclosed": ("tools", "block-not-closed"),
    "messages-stream-usage-zero": ("smoke", "usage-wrong"),
    "messages-count-omits-tools": ("messages", "count-tokens-wrong"),
    "responses-items-unannounced": ("smoke,sdk", "block-not-opened"),
    "responses-items-never-done": ("smoke", "block-not-closed"),
    "responses-final-output-empty": ("smoke,tools", "stream-contradicts-itself"),
    "responses-final-lacks-id": ("smoke,sdk", "event-incomplete"),
    "responses-cut-says-completed": ("limits", "finish-reason-wrong"),
    "responses-forgets-previous": ("responses", "previous-response-ignored"),
    "completions-templated": ("default", "prompt-templated"),
    "completions-echo-ignored": ("completions", "echo-ignored"),
    "completions-last-prompt-only": ("completions", "prompts-mixed-up"),
    "completions-cap-ignored": ("limits", "max-tokens-ignored"),
    "completions-stream-usage-zero": ("smoke", "usage-wrong"),
    "responses-call-ids-differ": ("tools", "call-id-changed"),
}
OWN = {
    name: fault
    for name, fault in FAULTS.items()
    if fault.api in ("messages", "responses", "completions")
    and fault.tamper.__module__ != agents.__name__
}
HARMLESS = [name for name, fault in OWN.items() if fault.harmless]


def over(fault):
    return f'{SMALL}api = "{FAULTS[fault].api}"'


def test_every_fault_has_a_row_here():
    assert {*FAILS, *HARMLESS} == set(OWN)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAILS)
def test_a_fault_fails_with_its_own_cause_and_names_its_api(fault, sim, gate):
    checks, code = FAILS[fault]
    outcome = gate(sim(fault), checks, tier=over(fault))
    assert (outcome.exit, outcome.causes) == (1, [code])
    found = outcome.json["causes"][0]["finding"]
    assert found["api"] == FAULTS[fault].api
    assert f"(over {found['api']})" in found["message"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAILS)
def test_a_long_thought_hides_no_fault(fault, sim, gate):
    checks, code = FAILS[fault]
    outcome = gate(sim(fault, **THINKER), checks, tier=over(fault))
    assert (outcome.exit, outcome.causes) == (1, [code])


@pytest.mark.slow
@pytest.mark.parametrize("difference", HARMLESS)
def test_a_harmless_difference_passes(difference, sim, gate):
    loop = "" if FAULTS[difference].api == "completions" else ",sdk,tool-result"
    outcome = gate(sim(difference, thinks=True), f"default{loop}", tier=over(difference))
    assert (outcome.exit, outcome.codes) == (0, set())


@pytest.mark.slow
def test_a_chat_tier_is_not_held_to_the_rules_of_an_api_that_it_does_not_name(sim, gate):
    assert gate(sim("responses-items-never-done"), "responses").exit == 0
