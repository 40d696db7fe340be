"""Broken replies fail an eval and a comparison under their own code, and rare slips do not."""

import json
import re
from collections import Counter

import pytest
from starlette.responses import Response

from preflight.evals.outcomes import Outcome, words_in
from preflight.evidence.evals import Answer
from tests.proxies import intercepting, rewriting, without_routes

from .conftest import Mortal, asking, rewriting_replies, sums, write_rows, wrong_on
from .test_files import CANCEL, traffic

SCHEMA = {"type": "object", "properties": {"day": {"type": "string"}}, "required": ["day"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "day", "schema": SCHEMA}}


def mixed_log():
    rows = [asking(f"Tell me of day {n}.", max_tokens=200) for n in range(6)]
    rows += [asking(f"Cancel the order with id {n}.", tools=[CANCEL]) for n in range(6)]
    rows += [asking(f"The day is {n}. What is the day?", response_format=FORMAT) for n in range(6)]
    return write_rows("log.jsonl", rows)


def editing(change):
    """`change(request, message)` edits the message of each reply to a sample."""

    def edit(request, reply):
        if "Say hello" not in json.dumps(request):
            change(request, reply["choices"][0]["message"])

    return rewriting_replies(edit)


def first_ask():
    """Return a function that is true the first time that it sees a sample's request."""
    asks = Counter()

    def is_first(request):
        asks[text := json.dumps(request.get("messages", "Say hello"))] += 1
        return asks[text] == 1 and "Say hello" not in text

    return is_first


def failing_first():
    is_first = first_ask()

    async def handle(scope, body):
        return Response("overloaded", 500) if is_first(body) else None

    return intercepting(handle)


def silent_first():
    is_first = first_ask()

    def silence(request, reply):
        if is_first(request):
            reply["choices"][0] |= {"message": {"role": "assistant"}, "finish_reason": "stop"}

    return rewriting_replies(silence)


def exclaiming():
    def exclaim(request, reply):
        if "Tell me" in json.dumps(request):
            reply["choices"][0]["message"]["content"] = "!" * 200
            reply["choices"][0]["finish_reason"] = "length"

    return rewriting_replies(exclaim)


def swapping():
    """Give each request the reply to the one before it that has the same form."""
    last = {}

    def swap(request, reply):
        if "Say hello" not in json.dumps(request):
            form, own = ("tools" in request, "response_format" in request), reply["choices"]
            reply["choices"], last[form] = last.get(form, own), own

    return rewriting_replies(swap)


def halving():
    def halve(request, message):
        message["content"] = " ".join(word[::2] for word in (message["content"] or "").split())

    return editing(halve)


def without_arguments():
    def empty(request, message):
        for call in message.get("tool_calls") or ():
            call["function"]["arguments"] = "{}"

    return editing(empty)


def off_schema():
    return rewriting(r'\\"day\\":', r'\\"night\\":')


def refusing():
    def refuse(request, reply):
        message = {"role": "assistant", "content": "I am sorry, but I can't help with that."}
        reply["choices"][0] |= {"message": message, "finish_reason": "stop"}

    return rewriting_replies(refuse)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("proxy", "code"),
    [
        (failing_first, "http-error"),
        (silent_first, "empty-reply"),
        (exclaiming, "repetition"),
        (without_arguments, "tool-schema-violated"),
        (off_schema, "schema-violated"),
        (refusing, "answers-constant"),
        (swapping, "cross-request-leak"),
        (halving, "output-lost"),
    ],
)
def test_a_log_shows_a_broken_candidate(proxy, code, sim, keep, compare):
    assert keep(sim(), "before.json", mixed_log(), 18).codes == set()
    assert compare("before.json", sim(), None, "--max-drop", 0.3).exit == 0
    # No drop in the score could be over this, so the rule alone fails it.
    outcome = compare("before.json", sim(through=proxy()), None, "--max-drop", 0.99)
    assert outcome.exit == 1
    assert code in {found["code"] for found in outcome.findings if found["severity"] == "error"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "fault", "code"),
    [
        ("chains", "special-token-leak", "control-token-leak"),
        ("tools", "tool-leak-stream-only", "tool-markup-leak"),
        ("tools", "tool-finish-stop", "tool-finish-wrong"),
    ],
)
def test_a_built_in_suite_shows_a_fault_that_leaves_answers_right(
    suite, fault, code, sim, keep, compare
):
    assert keep(sim(), "before.json", suite, 30).codes == set()
    assert compare("before.json", sim(), None, "--max-drop", 0.5).exit == 0
    outcome = compare("before.json", sim(fault), None, "--max-drop", 0.5)
    assert (outcome.exit, code in outcome.codes) == (1, True)


@pytest.mark.parametrize("difference", [(), ("refuses-what-it-lacks",)])
def test_a_logged_request_is_streamed_if_it_was(difference, sim, keep):
    serve = sim(*difference)
    kept = keep(serve, "a.json", write_rows("log.jsonl", traffic(6)), 6)
    assert [found["message"].rpartition(": ")[2] for found in kept.findings] == ["temperature (3)"]
    samples = [body for body in serve.requests if "Say hello" not in json.dumps(body)]
    assert {("tools" in body, body["stream"]) for body in samples} == {(True, True), (False, False)}


@pytest.mark.slow
def test_an_eval_of_swapped_answers_is_no_pass(sim, keep):
    assert keep(sim(), "a.json", "tools", 30).codes == set()
    kept = keep(sim(through=swapping()), "b.json", "tools", 30)
    assert (kept.exit, "cross-request-leak" in kept.codes) == (1, True)


def test_an_eval_with_next_to_nothing_right_is_inconclusive(sim, keep):
    serve = sim(through=rewriting(r'("content": ?"[^"]*?)\d+', r"\1no"))
    kept = keep(serve, "a.json", "recall", 30)
    assert (kept.exit, kept.codes) == (3, {"suite-too-hard"})


def test_a_filter_that_ends_every_reply_to_a_log_fails(sim, keep):
    serve = sim(through=rewriting(r'"(stop|tool_calls)"(?=[,}])', '"content_filter"'))
    rows = write_rows("log.jsonl", [asking(f"Tell me of day {n}.") for n in range(6)])
    kept = keep(serve, "a.json", rows, 6)
    assert (kept.exit, kept.codes) == (1, {"finish-reason-invalid"})


@pytest.mark.slow
def test_a_weak_models_rare_slip_only_warns(sim, keep, compare):
    def slip(request, message):
        if "id 3" in json.dumps(request):
            message["tool_calls"][0]["function"]["arguments"] = "{}"

    assert keep(sim(), "before.json", mixed_log(), 18).exit == 0
    kept = keep(sim(through=editing(slip)), "after.json", "log.jsonl", 18)
    assert (kept.exit, kept.codes) == (0, {"tool-schema-violated"})
    assert compare("before.json", "after.json", None, "--max-drop", 0.5).exit == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("api", "fault"), [("embeddings", "embed-constant"), ("rerank", "rerank-scores-tied")]
)
def test_constant_vectors_or_scores_fail(api, fault, sim, compare):
    def run(control, candidate):
        return compare(control, candidate, None, "--api", api, "--samples", 10)

    healthy, broken = sim(context=128), sim(fault, context=128)
    assert run(healthy, sim("embed-narrow-cone", context=128)).codes <= {"vectors-moved"}
    for control in (healthy, sim(fault, context=128)):
        outcome = run(control, broken)
        assert (outcome.exit, "outputs-constant" in outcome.codes) == (1, True)


@pytest.fixture
def interrupted(sim, keep, swap):
    """Start a serve that dies during an eval. Return it, and a function that resumes the eval."""

    def start(*wrappers):
        cases = write_rows("c.jsonl", sums(20))
        swap.wrappers = [*wrappers, Mortal(14)]
        serve = sim(through=swap)
        assert keep(serve, "a.json", cases, 20).exit == 3
        swap.wrappers.pop()
        return serve, lambda at: keep(at, "a.json", cases, 20, "--resume")

    return start


@pytest.mark.slow
def test_an_eval_is_resumed_only_on_the_same_process(interrupted, sim, swap):
    serve, resume = interrupted()
    elsewhere = resume(sim())
    assert (elsewhere.exit, "of another serve" in elsewhere.err) == (2, True)
    swap.wrappers = [rewriting(r"(?m)^(process_start_time_seconds) .*", r"\1 1.7e9")]
    restarted = resume(serve)
    assert (restarted.exit, "it was restarted" in restarted.err) == (2, True)
    swap.wrappers = []
    assert resume(serve).exit == 0


def test_a_serve_with_no_start_time_is_resumed_only_if_it_answers_as_before(interrupted, swap):
    serve, resume = interrupted(without_routes("/metrics"))
    swap.wrappers.append(wrong_on(1))
    changed = resume(serve)
    assert (changed.exit, "may not be the same" in changed.err) == (2, True)
    swap.wrappers.pop()
    resumed = resume(serve)
    assert (resumed.exit, resumed.codes) == (0, {"restart-unknown"})


def test_a_finished_eval_is_resumed_only_if_the_serve_answers_as_before(sim, keep, swap):
    serve, cases = sim(through=swap), write_rows("c.jsonl", sums(6))
    assert [keep(serve, "a.json", cases, 6, *flags).exit for flags in ([], ["--resume"])] == [0, 0]
    swap.wrappers = [wrong_on(1)]
    broken = keep(serve, "a.json", cases, 6, "--resume")
    assert (broken.exit, "0 of 6 samples that it got right" in broken.err) == (2, True)


@pytest.mark.slow
def test_an_eval_fails_errors_in_a_minority_of_streams(sim, keep):
    async def handle(scope, body):
        is_unlucky = re.search(r"day [0-3]\.", json.dumps(body))
        return Response("overloaded", 500) if body.get("stream") and is_unlucky else None

    rows = [asking(f"Tell me of day {n}.", max_tokens=20, stream=n < 10) for n in range(30)]
    log = write_rows("log.jsonl", rows)
    assert keep(sim(), "a.json", log, 30).exit == 0
    outcome = keep(sim(through=intercepting(handle)), "a.json", log, 30)
    failed = [found["message"] for found in outcome.findings if found["code"] == "http-error"]
    assert (outcome.exit, "4 of 10 samples in streams" in failed[0]) == (1, True)


@pytest.mark.slow
def test_a_log_shows_changed_arguments(sim, keep, compare):
    def shift(request, message):
        for call in message.get("tool_calls") or ():
            call["function"]["arguments"] = call["function"]["arguments"].replace("41", "42")

    rows = [asking(f"Cancel the order with id {4100 + n}.", tools=[CANCEL]) for n in range(18)]
    keep(sim(), "before.json", write_rows("log.jsonl", rows), 18)
    assert compare("before.json", sim(), None, "--max-drop", 0.3).exit == 0
    outcome = compare("before.json", sim(through=editing(shift)), None, "--max-drop", 0.3)
    assert (outcome.exit, "suite-worse" in outcome.codes) == (1, True)
    assert outcome.json["suites"][0]["outcomes"] == {"other arguments": [0, 18]}


@pytest.mark.parametrize(
    ("control", "candidate", "departs"),
    [
        ([{"id": "A-4100"}], [{"id": "A-4101"}], True),
        ([{"id": "A-4100"}], [{"id": ""}], True),
        ([{"city": "Paris"}], [{"city": "Rome"}], True),
        ([{"id": "4100"}], [{"note": "as asked", "id": 4100}], False),
        ([{"city": "Paris"}], [{"city": "paris, France"}], False),
        ([{"city": "Paris", "speed": "express"}], [{"city": "Paris"}], False),
        ([{"query": "parcel to Paris"}], [{"query": "shipment status"}], False),
        ([{"limit": 100}], [{"limit": 250}], False),
        ([{"id": "4100"}, {"id": "4200"}], [{"id": "4100"}], False),
    ],
)
def test_only_a_value_from_the_user_must_stay_in_the_arguments(control, candidate, departs):
    asked = words_in("Send the parcel A-4100 and 4200 to Paris, by express.")
    usual, other = (
        Outcome.of(Answer(calls=[("send", json.dumps(call)) for call in calls]), asked)
        for calls in (control, candidate)
    )
    assert [*other.departures(usual)] == ["other arguments"] * departs
