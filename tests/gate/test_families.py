"""What large models' formats need of the gate: the right parser's name, and no false alarm."""

from dataclasses import replace

import pytest

from preflight.evidence.codes import finding
from preflight.gate.parsers import Probe, name_parsers
from preflight.grade.families import FAMILIES
from preflight.sim import model
from preflight.sim.faults.registry import FAULTS, Fault
from preflight.wire.reply import Logprob, Reply, ToolCall

from .test_advice import fix_of
from .test_rules import TOOLS, codes

GEMMA = '<|tool_call>call:NAME{id:<|"|>7<|"|>}<tool_call|>'
QWEN_XML = "<tool_call>\n<function=NAME>\n<parameter=id>\n7\n</parameter>\n</function>"
GLM = "<tool_call>NAME<arg_key>id</arg_key><arg_value>7</arg_value></tool_call>"
# A call as it leaks, and the tool parsers of vLLM and SGLang that read it.
CALLS = [
    ('<｜DSML｜ calls>\n<｜DSML｜ invoke name="NAME">', "deepseek_v41", "deepseekv41"),
    ('<｜DSML｜tool_calls>\n<｜DSML｜invoke name="NAME">', "deepseek_v4", "deepseekv4"),
    ('<｜DSML｜function_calls>\n<｜DSML｜invoke name="NAME">', "deepseek_v32", "deepseekv32"),
    ("<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>{}", "deepseek_v31", "deepseekv31"),
    ("<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME", "deepseek_v3", "deepseekv3"),
    ("<|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>{}", "kimi_k2", "kimi_k2"),
    ("commentary to=functions.NAME json{}", "openai", "gpt-oss"),
    (GEMMA, "gemma4", "gemma4"),
    ("call:NAME{id:7}", "gemma4", "gemma4"),
    (']<]minimax[>[<tool_call>]<]minimax[>[<invoke name="NAME">', "minimax_m3", "minimax-m3"),
    ('<minimax:tool_call>\n<invoke name="NAME">', "minimax_m2", "minimax-m2"),
    (QWEN_XML, "qwen3_coder", "qwen3_coder"),
    (GLM, "glm47", "glm47"),
    ("<tool_call>NAME\n<arg_key>id</arg_key>", "glm45", "glm"),
    ('<tool_call>\n{"name": "NAME", "arguments": {}}\n</tool_call>', "hermes", "hermes"),
    ('[TOOL_CALLS]NAME[ARGS]{"id": 7}', "mistral", "mistral"),
    ('{"name": "NAME", "parameters": {"id": 7}}', "llama3_json", "llama3"),
    ("[NAME(id=7)]", "llama4_pythonic", "pythonic"),
]


def reply(content="", **fields):
    usual = {"finish_reason": "stop", "usage": {"prompt_tokens": 9, "completion_tokens": 90}}
    tools = [{"type": "function", "function": {"name": "find_order"}}]
    return Reply({"tools": tools}, content=content.replace("NAME", "find_order"), **usual | fields)


def probe(written, **fields):
    return Probe(reply(**fields), written.replace("NAME", "find_order"))


def fix_for(code, content="", probe=None, engine="vllm", model="m"):
    found = finding(code, "", engine=engine)
    name_parsers([found], [reply(content)], probe, engine=engine, model=model)
    return found.fix


@pytest.fixture
def tampered(sim, monkeypatch):
    """Start a simulator with a fault that only this test needs."""

    def start(stage, tamper, **settings):
        monkeypatch.setitem(FAULTS, "tampered", Fault(stage, tamper, False, False))
        return sim("tampered", **settings)

    return start


@pytest.mark.parametrize(("call", "vllm", "sglang"), CALLS)
def test_a_leaked_call_is_found_and_names_its_parser(call, vllm, sglang):
    assert "tool-markup-leak" in codes(call.replace("NAME", "look"), request={"tools": TOOLS})
    for engine, parser in (("vllm", vllm), ("sglang", sglang)):
        assert f"--tool-call-parser {parser}," in fix_for("tool-markup-leak", call, engine=engine)


def test_every_tool_parser_has_a_call_here():
    assert {family.parsers["vllm"].tools for family in FAMILIES} == {row[1] for row in CALLS}


def test_a_call_of_an_undeclared_tool_in_prose_is_no_leak():
    assert codes("Write call:other{id:7} or other[ARGS].", request={"tools": TOOLS}) == []


@pytest.mark.parametrize(
    ("content", "model", "flag"),
    [
        ("<|channel>thought\nhm<channel|>7", "m", "gemma4"),
        ("hm</think>7", "zai-org/GLM-4.7", "glm45"),
        (f"hm</think>{QWEN_XML}", "glm-4.7", "qwen3"),
        (f"hm</think>{QWEN_XML}", "Nemotron-3-Nano", "nemotron_v3"),
    ],
)
def test_the_models_name_decides_only_what_its_text_leaves_open(content, model, flag):
    assert f"--reasoning-parser {flag}." in fix_for("think-tag-leak", content, model=model)


def test_markers_that_many_families_share_name_no_parser():
    assert (
        fix_for("think-tag-leak", "hm</think>7") == finding("think-tag-leak", "", engine="vllm").fix
    )


def test_an_engine_that_is_not_known_gets_the_flags_of_both():
    fix = fix_for("tool-markup-leak", GLM, engine=None)
    assert ("Start vLLM" in fix, "Start SGLang" in fix) == (True, True)
    assert "-parser" not in fix_for("tool-markup-leak", GLM, engine="llama.cpp")


def test_a_call_that_a_wrong_parser_swallows_is_read_from_logprobs():
    parsed = probe(GLM, calls=[ToolCall("1", "function", "find_order", '{"id": "7"}')])
    parsed.parsed.finish_reason = "tool_calls"
    assert "-parser" not in fix_for("empty-reply", probe=parsed)
    fix = fix_for("empty-reply", probe=probe(f"hm</think>{GLM}", reasoning="hm"))
    assert "--tool-call-parser glm47 --reasoning-parser glm45." in fix


def test_a_model_that_can_not_think_is_given_no_reasoning_parser():
    fix = fix_for("answer-in-reasoning", probe=probe(QWEN_XML))
    assert "--tool-call-parser qwen3_coder, and with no reasoning parser" in fix


def test_only_a_failed_gate_asks_what_the_model_wrote(sim, gate):
    assert gate(sim(), "tools", "--tool-batch", 2).observations("parsers") == []
    outcome = gate(sim("tool-markup-leak"), "tools", "--tool-batch", 2)
    assert len(outcome.observations("parsers")) == 1
    assert "--tool-call-parser hermes" in outcome.json["causes"][0]["finding"]["fix"]


def test_logprobs_show_a_thought_whose_marker_was_removed():
    thought = "The user wants one number."
    logprobs = [Logprob(token, 0, []) for token in (thought, "</think>", "7")]
    assert codes("7", logprobs=logprobs) == []
    assert codes(f"{thought}7", logprobs=logprobs) == ["reasoning-in-content"]


@pytest.mark.parametrize("content", ["One moment.<tool_ca", "<|tool_calls_sec", "7</thin"])
def test_half_a_marker_is_a_leak(content):
    assert codes(content, ours=False) == ["marker-fragment-leak"]
    assert codes(content, finish_reason="length") == []


@pytest.mark.parametrize(
    ("content", "stop"), [("if a <", []), ("<tr><th", []), ("see [T", []), ("<tool_call", [">"])]
)
def test_other_endings_are_no_half_markers(content, stop):
    assert codes(content, request={"stop": stop}) == []


@pytest.mark.parametrize(
    ("asked", "after_thought", "code"),
    [
        ({"stop": "#0123456789#", "tools": TOOLS}, 24, "tool-call-lost"),
        ({"stop": "#0123456789#", "tools": TOOLS}, 3, "stop-in-reasoning"),
        ({}, 24, "output-lost"),
        ({}, 3, "answer-in-reasoning"),
        ({"tools": TOOLS, "tool_choice": "none"}, 24, "tool-choice-none-empty"),
    ],
)
def test_usage_says_why_a_thought_has_no_answer(asked, after_thought, code):
    usage = {"prompt_tokens": 9, "completion_tokens": 39 + after_thought}
    usage["completion_tokens_details"] = {"reasoning_tokens": 39}
    assert codes("", request=asked, reasoning="I will look.", usage=usage) == [code]


@pytest.mark.parametrize("thinks", [False, True])
def test_a_call_removed_under_none_is_not_blamed_on_the_reasoning_parser(thinks, tampered, gate):
    def remove(exchange):
        if exchange.tools and exchange.choice == "none":
            exchange.content = ""

    outcome = gate(tampered("parser", remove, thinks=thinks), "tool-choice")
    assert outcome.causes == ["tool-choice-none-empty"]
    assert "--exclude-tools-when-tool-choice-none" in fix_of(outcome, "tool-choice-none-empty")


def test_a_switch_that_only_stops_the_parser_fails_only_a_tier_that_needs_it(tampered, gate):
    def think_anyway(exchange):
        if exchange.switch is False:
            thought = "<think>The user wants one number, and I have it here.</think>"
            exchange.content = thought + exchange.content

    serve = tampered("model", think_anyway, thinks=True)
    outcome = gate(serve, "reasoning")
    assert (outcome.exit, outcome.codes) == (0, {"thinking-not-disabled"})
    outcome = gate(serve, "reasoning", "--thinking-mode", "disabled")
    assert outcome.causes == ["think-tag-leak"]
    assert "Take thinking_mode out" in fix_of(outcome, "think-tag-leak")


def test_a_marker_with_no_thought_still_fails_with_thinking_off(tampered, gate):
    def stray(exchange):
        exchange.content = "</think>" * (exchange.switch is False) + exchange.content

    assert gate(tampered("model", stray, thinks=True), "reasoning").causes == ["think-tag-leak"]


@pytest.mark.slow
def test_a_second_call_removed_on_request_is_not_lost(tampered, gate, monkeypatch):
    def count_both(exchange):
        if exchange.body.get("parallel_tool_calls") is False:
            exchange.calls = exchange.calls[:1]

    def write_both(exchange, said, choose=model._choose_calls):
        return choose(replace(exchange, body={}), said)

    monkeypatch.setattr(model, "_choose_calls", write_both)
    outcome = gate(tampered("parser", count_both), "forms")
    assert (outcome.exit, outcome.codes) == (0, set())


@pytest.mark.slow
def test_a_call_lost_beside_a_stop_string_that_never_fired_fails(tampered, gate):
    def lose(exchange):
        if exchange.stops and exchange.calls:
            exchange.calls, exchange.content, exchange.finish = [], "", "stop"

    outcome = gate(tampered("parser", lose, thinks=True), "forms")
    assert (outcome.causes, "stop-in-reasoning" in outcome.codes) == (["tool-call-lost"], False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("always", "code"), [(False, "dropped-by-design"), (True, "system-dropped")]
)
def test_a_developer_message_may_go_only_while_the_model_thinks(always, code, tampered, gate):
    def drop(exchange):
        if always or exchange.thinks:
            exchange.turns = [turn for turn in exchange.turns if turn.role != "developer"]

    outcome = gate(tampered("template", drop, thinks=True), "forms")
    assert (outcome.exit, outcome.codes) == (int(always), {code})


@pytest.mark.parametrize("content", ["ink>\n\n305842", "_call>"])
def test_the_end_of_a_marker_is_a_leak_too(content):
    assert codes("List> is a type.") == []
    assert codes(content, ours=False) == ["marker-fragment-leak"]


def test_deepseeks_control_token_is_no_tokenizer_mark():
    assert codes("305842<｜end▁of▁sentence｜>") == ["control-token-leak"]
