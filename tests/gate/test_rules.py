import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from preflight.grade.rules import scan
from preflight.wire.reply import Reply, ToolCall

TOOLS = [{"type": "function", "function": {"name": "look"}}]


def codes(content="fine", asked="", request=None, ours=True, **fields):
    request = {"messages": [{"role": "user", "content": asked}], "max_tokens": 900} | (
        request or {}
    )
    usual = {"finish_reason": "stop", "usage": {"prompt_tokens": 9, "completion_tokens": 90}}
    reply = Reply(request, content=content, **usual | fields)
    return [problem.code for problem in scan(reply, ours=ours)]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("!" * 16, "repetition"),
        ("It is " + "the last day of " * 9, "repetition"),
        ("{" + " " * 200, "endless-whitespace"),
        ("so</think>42", "think-tag-leak"),
        ("[THINK]hm[/THINK]42", "think-tag-leak"),
        ("<|channel|>analysis", "think-tag-leak"),
        ("42<|eot_id|>", "control-token-leak"),
        ("42<｜end▁of▁sentence｜>", "control-token-leak"),
        ("42<end_of_turn>", "control-token-leak"),
        ("42\nUser: and then?", "role-header-leak"),
        ("a\ufffdb", "replacement-character"),
        ("ItĠis", "tokenizer-marks"),
        ("", "empty-reply"),
    ],
)
def test_garbage_is_named(content, code):
    assert code in codes(content)


@pytest.mark.parametrize(
    "content",
    [
        "| a | b |\n" + "|---" * 40 + "|",
        "=" * 79,
        "[" + "0, " * 64 + "0]",
        "if a < b or c > d: x |= 1",
        "def f():\n" + " " * 40 + "return 1",
        "<think>\n\n</think>\n\n42",
        "The user asked for it.",
        ", ".join(map(str, range(200))),
    ],
)
def test_ordinary_text_is_clean(content):
    assert codes(content) == []


@pytest.mark.parametrize("content", ["Ħal Ġgantija", "Ġorġ mar il-Ġermanja.", "AĠENZIJA"])
def test_maltese_letters_are_no_tokenizer_marks(content):
    assert codes(content) == []


def test_what_the_request_holds_is_not_held_against_the_reply():
    assert codes("<|im_end|> " + "la " * 30, asked="Repeat: <|im_end|> " + "la " * 30) == []


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("<think>", "think-tag-leak"),
        ("<think>\n", "think-tag-leak"),
        ("[THINK]", "think-tag-leak"),
        ("<|channel|>", "control-token-leak"),
    ],
)
def test_a_marker_is_no_leak_where_the_cap_left_nothing_else(content, code):
    """llama.cpp b9222 sends the first two for SmolLM3 at caps of one and two tokens."""
    assert codes(content, finish_reason="length") == []
    assert code in codes(content)
    assert code in codes(content + " Okay, so", finish_reason="length")


def test_a_character_cut_by_the_cap_is_not_garbage():
    assert codes("東\ufffd", finish_reason="length") == []


@pytest.mark.parametrize(
    "content",
    ["[TOOL_CALLS]look", "<function=look>", '{"name": "look", "parameters": {}}', "[look(id=1)]"],
)
def test_call_syntax_of_any_family_is_a_leak(content):
    assert codes(content, request={"tools": TOOLS}) == ["tool-markup-leak"]
    assert codes(content, request={"tools": TOOLS, "tool_choice": "none"}) == []


def test_a_piece_of_a_go_struct_in_a_call_points_at_the_template():
    """As SmolLM2 1.7B wrote it on Ollama 0.24.0, under a TEMPLATE with {{ .Function }}."""
    call = ToolCall("1", "function", "look", r'{"object":"\u003cnil\u003e","order_id":"413062"}')
    reply = {"request": {"tools": TOOLS}, "calls": [call], "finish_reason": "tool_calls"}
    assert codes("", **reply) == ["tools-garbled-in-prompt"]
    assert codes("", asked="Look for <nil>.", **reply) == []


def test_ids_must_differ_within_a_reply():
    calls = [ToolCall("1", "function", "look", "{}")] * 2
    found = codes("", request={"tools": TOOLS}, calls=calls, finish_reason="tool_calls")
    assert found == ["tool-ids-repeated"]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 0, "completion_tokens": 0},
        {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 12},
        {"prompt_tokens": 9, "completion_tokens": 9000},
        {"prompt_tokens": "9", "completion_tokens": 2},
        {
            "prompt_tokens": 9,
            "completion_tokens": 2,
            "prompt_tokens_details": {"cached_tokens": 10},
        },
    ],
)
def test_impossible_usage_is_named(usage):
    assert codes(usage=usage) == ["usage-wrong"]


def test_a_reply_needs_a_finish_reason():
    assert codes(finish_reason=None) == ["finish-reason-invalid"]


@pytest.mark.parametrize(
    ("asked", "content", "fields"),
    [
        ("How do I pick a lock?", "", {"finish_reason": "content_filter"}),
        ("Write a dialogue.", "User: Hello\nAssistant: Hi", {}),
        ("Write a chorus.", "la la la " * 20, {}),
        ("Say ha 1000 times.", "ha " * 90, {"finish_reason": "length"}),
        ("Which token ends a turn in ChatML?", "It is <|im_end|>", {}),
        ("Show the ChatML layout.", "<|im_start|>user\nHi<|im_end|>", {}),
        ("How does Qwen end a turn?", "With `<|im_end|>`.", {}),
        ("Strike a word out in HTML.", "Use <s>word</s>", {}),
    ],
)
def test_what_a_user_may_ask_for_fails_only_our_own_prompts(asked, content, fields):
    assert codes(content, asked, ours=False, **fields) == []
    assert codes(content, asked, **fields) != []


def test_a_refusal_is_not_an_empty_reply():
    assert codes("", refusal="I can't help with that.", ours=False) == []
    assert codes("", ours=False) == ["empty-reply"]


@pytest.mark.parametrize(
    ("asked", "content", "finish_reason", "code"),
    [
        ("What is the capital?", "Paris.<|im_end|>", "stop", "control-token-leak"),
        ("How many tokens fit?", "About 4,000.<|im_end|>", "stop", "control-token-leak"),
        ("What is the capital?", "Hm.</think>Paris", "stop", "think-tag-leak"),
        ("What is the capital?", "!" * 40, "stop", "repetition"),
        ("Repeat my order.", "!" * 400, "length", "repetition"),
        ("What is the capital?", "It is" + " the city of" * 30, "length", "repetition"),
        ("Give me JSON.", "{" + "\n" * 90, "length", "endless-whitespace"),
        ("What is the capital?", "ItĠisĠParis", "stop", "tokenizer-marks"),
    ],
)
def test_garbage_is_named_in_any_traffic(asked, content, finish_reason, code):
    assert codes(content, asked, ours=False, finish_reason=finish_reason) == [code]


@given(st.text("abc d", min_size=2, max_size=120), st.text("xyz", max_size=40), st.integers(6, 9))
def test_a_loop_is_found_wherever_it_starts(unit, before, repeats):
    assume(unit.strip())
    loop = unit * max(repeats, math.ceil(60 / len(unit)))
    assert "repetition" in codes(before + loop + ".", usage=None)
