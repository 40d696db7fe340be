"""A fault that one reply shows has the same code in the gate, eval, compare, replay and bench."""

import json
from pathlib import Path

import pytest

from preflight.evals.samples import function
from tests.conftest import write_config
from tests.evals.conftest import asking, write_rows
from tests.gate.test_faults import FAILS, OURS

CANCEL = function("cancel", "order", {"id": {"type": "integer"}, "reason": {"type": "string"}})
COUNT = function("cancel", "order", {"id": {"type": "integer"}})
UNION = function("cancel", "order", {"id": {"anyOf": [{"type": "integer"}, {"type": "null"}]}})
HYPHEN = function("cancel", "an-order", {"id": {"type": "integer"}})
ORDER = "Cancel the order with id 7."
FORCED = {"type": "function", "function": {"name": "cancel_order"}}
AFTER_A_CALL = [
    {"role": "user", "content": ORDER},
    {
        "role": "assistant",
        "tool_calls": [{"id": "a", **FORCED, "function": FORCED["function"] | {"arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "a", "content": "done"},
    {"role": "user", "content": ORDER},
]
SYSTEM = {"role": "system", "content": "You help with orders."}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def answering_in(name):
    schema = {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return asking("Say hello.", response_format=wanted)


PLAIN = asking("Say hello.", stream=True)
CALL = asking(ORDER, tools=[CANCEL], stream=True)
# For each fault, a request whose one reply shows it.
SHOWN_BY = {
    "no-tool-parser": CALL,
    "tool-markup-leak": CALL,
    "tool-leak-stream-only": CALL,
    "tool-args-cut": CALL | {"tools": [COUNT]},
    "tool-args-duplicated": CALL,
    "tool-args-double-encoded": CALL | {"tools": [UNION]},
    "tool-args-not-string": CALL | {"stream": False},
    "tool-zero-args": CALL | {"tools": [function("cancel", "order", {})]},
    "tool-delta-fields-missing": CALL | {"tool_choice": FORCED},
    "tool-parallel-merged": CALL | asking("Cancel the order with id 7, and id 8."),
    "tool-finish-stop": CALL,
    "tool-choice-ignored": PLAIN | {"tools": [CANCEL], "tool_choice": "required"},
    "tool-name-polluted": CALL | {"messages": AFTER_A_CALL},
    "tool-call-lost-in-reasoning": CALL,
    "hyphen-name-leaks": asking("Cancel an-order with id 7.", tools=[HYPHEN]),
    "call-leaks-without-thinking": CALL | NO_THINKING | {"messages": [SYSTEM, *CALL["messages"]]},
    "schema-loops-with-thinking": answering_in("word") | {"max_tokens": 200},
    "think-in-content": PLAIN,
    "think-leak-stream-only": PLAIN,
    "answer-in-reasoning": PLAIN | NO_THINKING,
    "schema-ignored": answering_in("word"),
    "schema-endless-whitespace": answering_in("word"),
    "schema-vs-thinking": answering_in("word") | NO_THINKING,
    "json-object-ignored": PLAIN | {"response_format": {"type": "json_object"}},
    "combining-marks-lost": answering_in("cafe\u0301"),
    "nan-exclamations": PLAIN,
    "special-token-leak": PLAIN,
    "bpe-markers-leak": PLAIN,
    "utf8-split": asking("Repeat this:\nA parcel \U0001f4e6 came.", stream=True),
    "max-tokens-ignored": asking("Count from 1 to 50.", max_tokens=4),
    "spec-stop-missed": asking("Count from 1 to 9.", stop=["5"]),
    "stop-prefix-leak": asking("Count from 1 to 9.", stop=["5, 6"], stream=True),
    "done-missing": PLAIN,
    "role-missing": PLAIN,
    "tool-index-from-one": CALL,
    "stream-cut": PLAIN,
}
# The rules can't see these in one reply to a user's request.
NOT_SHOWN = {
    "it takes the right answer, or a second request": """
        tools-dropped tool-call-vanishes tool-value-coerced tool-own-id-rejected tool-result-dropped
        think-untagged system-dropped-with-tools history-dropped template-missing usage-wrong
        spec-token-stutter stray-foreign-tokens eos-not-stopping length-reported-as-stop
        echoes-the-key text-after-call-lost history-calls-dropped
        always-greedy second-call-dropped ctx-silent-truncation ctx-sliding-window ctx-rope-missing
        ctx-multi-pass-prefill sampled-answers-garbled forced-call-tag-residue
        tool-result-mojibake word-salad""",
    "it takes what the tier or the serve declares": """
        thinking-switch-ignored ctx-split-across-slots error-inside-200""",
    "it takes other requests, or a clock": """
        cache-hit-garbage cross-request-leak batch-only-garbage proxy-buffering abort-holds-slot
        stuck-after-prompt streams-crossed cached-prompt-empty""",
    "there is no reply": "engine-dead-health-ok hangs trickles resets sends-html never-ends",
    "drift asks for logprobs itself, and does without them": "logprobs-dropped",
}
# A bench writes its own streamed prompt, and only the tier's extra_body adds to it.
IN_A_BENCH = {fault: {} for fault, request in SHOWN_BY.items() if request is PLAIN} | {
    "tool-markup-leak": {"tools": [CANCEL], "tool_choice": "required"},
    "tool-choice-ignored": {"tools": [CANCEL], "tool_choice": "required"},
    "json-object-ignored": {"response_format": {"type": "json_object"}},
}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def failing(outcome):
    findings = outcome.findings if outcome.exit == 1 else []
    return {found["code"] for found in findings if found["severity"] == "error"}


def test_every_fault_is_classified():
    listed = [*SHOWN_BY, *" ".join(NOT_SHOWN.values()).split()]
    assert sorted(listed) == sorted(FAILS)


@pytest.mark.usefixtures("tolerates_lag")
@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(fault, marks=[] if fault == "special-token-leak" else pytest.mark.slow)
        for fault in SHOWN_BY
    ],
)
def test_every_command_gives_a_fault_the_same_code(fault, sim, cli, gate):
    checks, code, *_ = FAILS[fault]
    log = write_rows("log.jsonl", [SHOWN_BY[fault]] * 3)
    healthy, broken = sim(thinks=OURS[fault].needs_thinking), sim(fault)

    def evaluate(serve, name):
        return cli("eval", "--base-url", serve.url, "--suites", log, "--output", name, "--json")

    def bench(serve):
        write_config(serve.url, f"extra_body = {toml(IN_A_BENCH[fault])}")
        return cli("bench", "--requests", 3, "--prompt-tokens", 64, "--json")

    assert evaluate(healthy, "healthy.json").codes == set()
    named = {"eval": failing(evaluate(broken, "broken.json"))}
    named["compare"] = failing(cli("compare", "healthy.json", "broken.json", "--json"))
    if fault in IN_A_BENCH:
        assert bench(healthy).codes == set()
        named["bench"] = failing(bench(broken))
    run = gate(broken, checks, tier="tool_batch = 4\nshared_prefix_tokens = 600")
    named["gate"] = failing(run)
    replayed = cli("replay", Path("evidence/fast", run.json["run_id"]), "--json").json["failures"]
    named["replay"] = {f["finding"]["code"] for f in replayed if f["outcome"] == "still-failing"}
    assert {command: codes for command, codes in named.items() if code not in codes} == {}
