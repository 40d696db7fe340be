import pytest

from preflight.grade.gibberish import gibberish
from preflight.prompts.plant import Needles
from preflight.wire.reply import Reply, ToolCall

QUESTION = Needles({"lamps": "723089"}).prompt("")
ASKED = {"messages": [{"role": "user", "content": QUESTION}]}
SALAD = " ".join(f"transit{n}<>(999999ophage{n} diseñador{n} reorder_{n}" for n in range(40))
PREAMBLE = "Let me take this one step at a time, and read what I was given with some care. " * 8


@pytest.mark.parametrize(
    "reply",
    [
        {"content": SALAD},
        {"reasoning": SALAD},
        {"content": '{"order_number": "' + SALAD},
        {"calls": [ToolCall(name="find_order", raw_arguments='{"order_id": "' + SALAD)]},
    ],
)
def test_salad_is_found_wherever_it_is_written(reply):
    assert [problem.code for problem in gibberish(Reply(ASKED, **reply))] == ["gibberish"]


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "I can't help with that."},
        {"content": "".join(f"The baker {n} is at the market with the mayor. " for n in range(20))},
        {"content": "!" * 500},
        {"content": "Happy to help with your Order! " + PREAMBLE},
        {"reasoning": PREAMBLE + "They want the number. " + PREAMBLE},
        {"reasoning": "用户问的是灯的订单号723089。" + "我应该只回答这个。" * 200},
        {"reasoning": PREAMBLE * 2, "content": "723089"},
    ],
)
def test_a_short_fluent_foreign_or_looping_reply_is_not_gibberish(reply):
    assert [*gibberish(Reply(ASKED, **reply))] == []


def test_another_question_may_have_any_answer():
    asked = {"messages": [{"role": "user", "content": "List forty identifiers."}]}
    assert [*gibberish(Reply(asked, content=SALAD))] == []
