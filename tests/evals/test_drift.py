import json
import shutil
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from preflight.evals.divergence import kl
from preflight.evals.drift_prompts import drift_samples
from preflight.evals.samples import Openings, digest, question_of
from tests.conftest import THINKER
from tests.proxies import Cache, intercepting

from .conftest import failing_on, other_weights, rewriting_replies

SAME = ("--expect", "same", "--samples", 18)
NO_LOGPROBS = rewriting_replies(lambda _, reply: reply["choices"][0].pop("logprobs", None))


def hints(outcome):
    return " ".join(outcome.json["drift"]["hints"])


@pytest.mark.slow
def test_a_small_wobble_is_the_same(sim, compare):
    outcome = compare(sim(), sim(through=other_weights(0.02)), "drift", *SAME)
    assert (outcome.exit, outcome.json["changed"], outcome.codes) == (0, False, set())
    assert 0 < outcome.json["drift"]["high"] < outcome.json["drift"]["limit"]


@pytest.mark.slow
def test_a_change_fails_only_where_none_is_expected(sim, keep, compare):
    keep(sim(), "a.json", "drift", 12)
    keep(sim(through=other_weights()), "b.json", "drift", 12)
    for flags, exit in (((), 0), (SAME, 1)):
        outcome = compare("a.json", "b.json", None, *flags)
        assert (outcome.exit, outcome.json["changed"]) == (exit, True)
        assert outcome.codes == {"model-changed"}
    assert "suggests the weights" in hints(outcome)


@pytest.mark.slow
def test_the_stratum_that_moved_is_named(sim, compare):
    opening = drift_samples(6, openings := Openings())[-1].opening
    only_long = other_weights(2, only=openings[opening].text[:17])
    outcome = compare(sim(), sim(through=only_long), "drift", *SAME)
    assert [each["name"] for each in outcome.json["drift"]["strata"] if each["moved"]] == ["long"]
    assert (outcome.exit, "RoPE" in hints(outcome)) == (1, True)


@pytest.mark.slow
def test_noise_raises_the_limit_and_too_much_of_it_is_no_pass(sim, compare):
    noisy = sim(through=other_weights(0.3, steady=False))
    outcome = compare(noisy, noisy, "drift", *SAME)
    assert (outcome.exit, outcome.json["drift"]["value"] > 0.005) == (0, True)
    wild = sim(through=other_weights(4, steady=False))
    outcome = compare(wild, wild, "drift", *SAME)
    assert (outcome.exit, outcome.json["changed"], outcome.findings[0]["code"]) == (
        3,
        None,
        "drift-unknown",
    )


@pytest.mark.slow
def test_lost_logprobs_are_no_drift_and_text_stands_in(sim, compare):
    outcome = compare(sim(), sim(through=NO_LOGPROBS), "drift", *SAME)
    assert (outcome.exit, outcome.json["drift"]["method"]) == (0, "text")
    assert "weaker" in hints(outcome)
    outcome = compare(sim(), sim("nan-exclamations", through=NO_LOGPROBS), "drift", *SAME)
    assert (outcome.exit, outcome.json["drift"]["method"]) == (1, "text")


@pytest.mark.slow
def test_logprobs_of_zero_are_no_drift(sim, compare):
    def speculate(_, reply):
        for entry in reply["choices"][0].get("logprobs", {}).get("content", [])[1::2]:
            entry |= {"logprob": 0.0, "top_logprobs": []}

    assert compare(sim(), sim(through=rewriting_replies(speculate)), "drift", *SAME).exit == 0


@pytest.mark.slow
@pytest.mark.parametrize(("most", "method"), [(5, "logprobs"), (0, "text")])
def test_a_serve_that_allows_fewer_logprobs_is_asked_for_fewer(sim, compare, most, method):
    async def limit(scope, body):
        if body.get("top_logprobs", 0) > most:
            return JSONResponse({"error": {"message": "too many logprobs"}}, 400)
        return None

    outcome = compare(sim(), sim(through=intercepting(limit)), "drift", *SAME)
    assert (outcome.exit, outcome.json["drift"]["method"]) == (0, method)


def longer_prompts(_, reply):
    reply["usage"]["prompt_tokens"] += 3
    reply["usage"]["total_tokens"] += 3


def penalised(_, reply):
    for entry in reply["choices"][0].get("logprobs", {}).get("content", [])[-1:]:
        entry |= entry["top_logprobs"][-1]


def unparsed(_, reply):
    reply["choices"][0]["message"]["content"] = "Let me think. Well."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "hint"),
    [(longer_prompts, "chat template"), (penalised, "a default penalty"), (unparsed, "a parser")],
)
def test_changes_that_leave_the_logprobs_alone(sim, compare, change, hint):
    outcome = compare(sim(), sim(through=rewriting_replies(change)), "drift", *SAME)
    lost = {"output-lost"} if change is unparsed else set()
    assert (outcome.exit, outcome.codes) == (1, {"model-changed", *lost})
    assert hint in hints(outcome)


@pytest.mark.slow
def test_errors_that_could_hide_a_change_are_no_pass(sim, compare):
    outcome = compare(sim(), sim(through=failing_on(0.3)), "drift", *SAME)
    assert (outcome.exit, outcome.codes) == (1, {"drift-unknown", "http-error"})
    assert "overloaded" in hints(outcome)


@pytest.mark.slow
def test_a_response_cache_does_not_answer_for_the_serve(sim, compare):
    outcome = compare(sim(), sim(through=Cache({"x-cache": "HIT"})), "drift", *SAME)
    assert (outcome.exit, "cache-answered" in outcome.codes) == (3, True)
    serve = sim()
    compare(serve, serve, "drift", "--samples", 6)
    assert len({json.dumps(each) for each in serve.requests}) == len(serve.requests)


def test_lists_with_nothing_in_common_are_far_apart():
    assert kl({"a": -0.1, "b": -3}, {"c": -0.1, "d": -3}) == 1
    assert kl({"a": -0.1, "b": -3}, {"a": -0.1, "b": -3}) == pytest.approx(0, abs=1e-9)


def test_the_prompts_are_those_of_their_version():
    """A change to them needs a new VERSION, or stored evals would be refused."""
    samples = drift_samples(512, Openings())
    assert len({question_of(each) for each in samples}) == 512
    assert (samples[0].id, digest(*map(question_of, samples))) == ("v1/prose/0", "2510e71526119b36")


def say(reply, text, *, tokens=None):
    """With no `tokens`, the logprobs go too."""
    [choice] = reply["choices"]
    choice["message"] |= {"content": text, "tool_calls": None}
    choice["finish_reason"] = "stop"
    choice["logprobs"] = tokens and {
        "content": choice.get("logprobs", {}).get("content", [])[tokens]
    }


def when_warm(change):
    seen = set()

    def edit(request, reply):
        if (prompt := json.dumps(request["messages"])) in seen and request.get("logprobs"):
            change(reply)
        seen.add(prompt)

    return edit


def where(word, change):
    return lambda request, reply: word in json.dumps(request) and change(reply)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "hint"),
    [
        (when_warm(lambda reply: say(reply, "")), "answer is empty"),
        (when_warm(lambda reply: say(reply, "Sorry.", tokens=slice(None))), "from the same tokens"),
        (where("in stock", lambda reply: say(reply, "")), "empty, in 6 prompts (numbers)"),
        (where("in stock", lambda reply: say(reply, "No.")), "no logprobs, and other answers"),
        (where("logprobs", lambda reply: say(reply, "The", tokens=slice(1))), "ends sooner"),
    ],
)
def test_other_answers_that_no_logprob_explains_are_a_change(sim, compare, change, hint):
    candidate = sim(through=rewriting_replies(change))
    outcome = compare(sim(), candidate, "drift", "--expect", "same", "--samples", 36)
    named_by_a_rule = {"empty-reply", "output-lost"}
    assert (outcome.exit, outcome.codes - named_by_a_rule) == (1, {"model-changed"})
    assert hint in hints(outcome)


def test_a_few_other_answers_with_no_logprobs_are_no_pass(sim, compare):
    refusing = rewriting_replies(where("in stock", lambda reply: say(reply, "No.")))
    outcome = compare(sim(), sim(through=refusing), "drift", *SAME)
    assert (outcome.exit, outcome.codes) == (3, {"drift-unknown"})


@pytest.mark.slow
def test_a_side_against_itself_passes_with_a_warning(sim, keep, compare):
    keep(serve := sim(), "a.json", "drift", 12)
    shutil.copy("a.json", "b.json")
    for sides in ((serve, serve), ("a.json", "b.json")):
        outcome = compare(*sides, "drift", "--samples", 12)
        assert (outcome.exit, outcome.codes) == (0, {"sides-alike"})
    assert compare("a.json", serve, "drift").codes == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "hint"),
    [
        ("tool-markup-leak", "text (tool-markup-leak) for"),
        pytest.param("tool-args-not-string", "follows the thought", marks=pytest.mark.slow),
        pytest.param("think-in-content", "only the control has reasoning", marks=pytest.mark.slow),
    ],
)
def test_a_long_thought_hides_no_broken_parser(sim, keep, compare, fault, hint):
    keep(sim(**THINKER), "a.json", "drift", 12)
    healthy = compare("a.json", sim(**THINKER), None, "--expect", "same")
    assert (healthy.exit, healthy.json["changed"], healthy.codes) == (0, False, set())
    outcome = compare("a.json", sim(fault, **THINKER), None, "--expect", "same")
    assert (outcome.exit, outcome.json["changed"]) == (1, True)
    assert hint in hints(outcome)


@pytest.mark.slow
def test_a_control_that_never_got_past_its_thoughts_passes_no_broken_parser(sim, keep, compare):
    keep(sim(**THINKER), "a.json", "drift", 12)
    stored = json.loads(Path("a.json").read_text())
    for sample in stored["samples"]:
        for answer in sample["answers"]:
            answer.pop("ending", None)
    Path("a.json").write_text(json.dumps(stored))
    healthy = compare("a.json", sim(**THINKER), None)
    assert (healthy.exit, healthy.json["changed"]) == (0, False)
    assert "record the control again" in hints(healthy)
    outcome = compare("a.json", sim("tool-markup-leak", **THINKER), None)
    assert (outcome.json["changed"], "drift-unknown" in outcome.codes) == (None, True)


@pytest.mark.slow
def test_calls_that_are_lost_after_a_thought_are_a_change(sim, compare):
    def lose_calls(_, reply):
        if reply["choices"][0]["message"].get("tool_calls"):
            say(reply, "Done.")

    losing = sim(through=rewriting_replies(lose_calls), **THINKER)
    outcome = compare(sim(**THINKER), losing, "drift", "--expect", "same", "--samples", 36)
    assert (outcome.exit, outcome.codes) == (1, {"model-changed"})
    assert "such as text for cancel_order(" in hints(outcome)


@pytest.mark.slow
def test_one_canned_answer_after_every_thought_is_a_change(sim, compare):
    def apologise(_, reply):
        if (message := reply["choices"][0]["message"]).get("content"):
            message["content"] = "Sorry, I cannot help with that."

    canned = sim(through=rewriting_replies(apologise), **THINKER)
    outcome = compare(sim(**THINKER), canned, "drift", "--expect", "same", "--samples", 36)
    assert (outcome.exit, "one and the same answer" in hints(outcome)) == (1, True)


@pytest.mark.slow
def test_thoughts_that_outrun_their_room_are_no_pass(sim, compare):
    serve = sim(always_thinks=True, thought_tokens=1000, context=500)
    outcome = compare(serve, serve, "drift", "--expect", "same", "--samples", 11)
    assert (outcome.exit, outcome.json["changed"]) == (3, None)
    assert "raise `reasoning_tokens`" in hints(outcome)
