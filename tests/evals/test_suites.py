import json

import pytest

from preflight.evals.grading import answer_of
from preflight.evals.samples import Openings, question_of
from preflight.evals.suites import SUITES
from preflight.evals.suites.base import Draw
from preflight.send.sample import Sample
from preflight.wire.reply import Reply, ToolCall

from .conftest import rewriting_replies

LEVELS = [(name, level + 1) for name, suite in SUITES.items() for level in range(suite.levels)]


def written(name, level, places=range(40), seed="1"):
    return SUITES[name].write(Draw(seed, level, Openings()), places)


def is_right(sample, text="", calls=()):
    return answer_of(sample, Sample(Reply({}, content=text, calls=list(calls)))).correct


@pytest.mark.parametrize(("name", "level"), LEVELS)
def test_samples_depend_on_the_seed_and_their_place_alone(name, level):
    questions = [*map(question_of, written(name, level))]
    assert len(set(questions)) > 35
    assert [*map(question_of, written(name, level, range(30, 40)))] == questions[30:]
    assert [*map(question_of, written(name, level, seed="2"))] != questions


@pytest.mark.parametrize(("name", "level"), LEVELS)
def test_the_expected_answer_is_right_and_silence_is_not(name, level):
    for sample in written(name, level, range(12)):
        wanted = sample.expect.get("calls", ())
        calls = [ToolCall("", "", c["name"], json.dumps(c["arguments"])) for c in wanted]
        if name != "language" or level == 1:
            assert is_right(sample, f"It is **{sample.expected}**.", calls)
        assert not is_right(sample)
        if name in ("recall", "chains"):
            assert not is_right(sample, sample.request["messages"][0]["content"])
            assert not is_right(sample, f"111111, 1{sample.expected}")


@pytest.mark.parametrize(
    ("place", "text", "right"),
    [
        (0, "Der Regen fällt auf die Berge.", True),
        (0, "Der Regen und the mountains sind schön.", False),
        (3, "Дождь идёт в горах, и ёлки мокнут.", True),
        (3, "Дождь идёт в горах, и 山 мокнут.", False),
        (3, "Дождь идёт в горах, and then stops.", False),
        (4, "Η βροχή πέφτει στα βουνά.", True),
        (5, "雨落在高山上，火车慢慢开过。", True),
        (6, "雨の日に、コーヒーとパンを楽しみます。", True),
        (7, "비가 오는 날에는 음악을 듣습니다.", True),
        (7, "The rain falls on the mountains.", False),
    ],
)
def test_a_language_is_told_by_its_script_and_its_words(place, text, right):
    assert is_right(written("language", 3)[place], text) is right


def test_a_call_is_wrong_where_none_is_needed():
    sample = written("tools", 1)[3]
    assert is_right(sample, "Goodbye.")
    assert not is_right(sample, "Goodbye.", [ToolCall(name="cancel_order")])


def test_the_level_is_fitted_to_the_serve(sim, keep):
    def tires(request, reply):
        if request["messages"][0]["content"].count(".") > 6:
            reply["choices"][0]["message"]["content"] = "Too long for me."

    outcome = keep(sim(through=rewriting_replies(tires)), "a.json", "chains", 4)
    assert outcome.json["suites"][0]["level"] == 3
    [suite] = keep(sim(context=1024), "a.json", "recall", 4, "--seed", 1).json["suites"]
    assert (suite["level"], suite["accuracy"]) == (3, 1)
