"""The four default checks cover what every chat or tool client does."""

from functools import partial

import anyio
import pytest
from starlette.responses import Response

import preflight
from tests.conftest import write_config
from tests.proxies import intercepting

SMALL = "needle_ctx = 1024\ntool_batch = 2\nshared_prefix_tokens = 100\n"
CAUSES = {
    "tool-own-id-rejected": "tool-replay-rejected",
    "tool-result-dropped": "tool-result-dropped",
    "history-dropped": "history-dropped",
    "history-calls-dropped": "history-dropped",
    "tool-parallel-merged": "tool-calls-merged",
    "second-call-dropped": "tool-call-lost",
    "tool-value-coerced": "tool-value-changed",
    "tool-zero-args": "empty-reply",
    "think-untagged": "reasoning-in-content",
    "utf8-split": "replacement-character",
    "combining-marks-lost": "copy-corrupted",
    "sampled-answers-garbled": "sampling-garbles",
}


def test_a_healthy_serve_passes_in_few_requests(sim, gate):
    outcome = gate(sim(), tier=SMALL)
    sent = {check: len(outcome.observations(check)) for check in outcome.json["checks"]}
    assert (outcome.exit, outcome.codes) == (0, set())
    assert sent == {"smoke": 6, "json": 2, "needle": 1, "tools": 2 + 9}


@pytest.mark.parametrize("fault", CAUSES)
def test_a_fault_that_every_client_meets_fails_it(fault, sim, gate):
    outcome = gate(sim(fault), tier=SMALL)
    assert (outcome.exit, outcome.causes[0]) == (1, CAUSES[fault])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "kind", "code"),
    [("assistant", type(None), "tool-replay-rejected"), ("user", list, "http-error")],
)
def test_content_in_a_form_that_clients_send_must_be_taken(role, kind, code, sim, gate):
    async def refuse(scope, body):
        contents = [m.get("content", "") for m in body.get("messages", ()) if m["role"] == role]
        return any(isinstance(content, kind) for content in contents) and Response(status_code=400)

    outcome = gate(sim(through=intercepting(refuse)), "smoke,tools")
    assert (outcome.exit, outcome.causes) == (1, [code])


def test_a_tier_whose_clients_are_greedy_needs_no_sampler(sim, gate):
    outcome = gate(sim("sampled-answers-garbled"), "smoke", tier="temperature = 0")
    assert (outcome.exit, outcome.codes) == (0, set())


@pytest.mark.parametrize(("status", "causes"), [(400, []), (500, ["http-error"])])
def test_the_sampled_answer_may_be_refused_but_must_not_crash(status, causes, sim, gate):
    async def fail(scope, body):
        return body.get("temperature") == 0.8 and Response(status_code=status)

    outcome = gate(sim(through=intercepting(fail)), "smoke")
    assert (outcome.exit, outcome.causes) == (len(causes), causes)


def test_a_pass_ends_with_what_was_not_checked(sim, cli):
    write_config((serve := sim()).url, SMALL)
    last = cli("--tier", "fast").out.splitlines()[-1]
    assert last.startswith("Not checked: ")
    assert ("isolation" in last, "needle" in last, "--checks all" in last) == (True, False, True)
    serve.settings.faults = ("schema-ignored",)
    assert "Not checked" not in cli("--tier", "fast").out


@pytest.mark.parametrize("less", [["--checks", "smoke"], ["--needle-ctx", "512"]])
def test_a_pass_that_asks_less_does_not_hide_a_failed_gate(less, sim, cli):
    write_config((serve := sim("schema-ignored")).url, SMALL)
    assert cli("--tier", "fast").exit == 1
    serve.settings.faults = ()
    assert cli("--tier", "fast", *less).exit == 0
    assert "FAIL schema-ignored" in cli("report").out
    assert cli("--tier", "fast").exit == 0
    assert "FAIL" not in cli("report").out


def test_a_result_is_true_only_if_it_passed(sim):
    def run(serve):
        return anyio.run(partial(preflight.run_gate, base_url=serve.url, checks="json"))

    assert run(sim())
    with pytest.raises(AssertionError, match="schema-ignored"):
        assert run(sim("schema-ignored"))


def test_a_failed_run_opens_with_a_count_of_causes_by_owner(sim, cli):
    write_config((serve := sim()).url, SMALL)
    assert "by owner" not in cli("--tier", "fast").out
    serve.settings.faults = ("tool-markup-leak", "history-dropped", "schema-ignored")
    assert cli("--tier", "fast").out.splitlines()[1] == "Causes by owner: config 2, engine 1."
