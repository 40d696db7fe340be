"""The parts of a soak that need no serve."""

import math
import random
from itertools import islice

import pytest

from preflight.evidence.soak import Share, Sizing, Step
from preflight.soak.blame import Blame, Case
from preflight.soak.conditions import Tally, best_cause, log_chance
from preflight.soak.prompts import Written
from preflight.soak.symptoms import symptom_of
from preflight.soak.trace import Trace
from preflight.wire.reply import Reply
from preflight.wire.request import Request

USAGE = {"prompt_tokens": 50, "completion_tokens": 40, "total_tokens": 90}
COUNT = "1000, 1001, 1002, 1003, 1004, 1005, "


def tallies(strikes):
    rng, faults, replies = random.Random(1), Tally(), Tally()
    for _ in range(2000):
        met = {name for name in "abcdefgh" if rng.random() < 0.3}
        replies.add(met)
        if strikes(met, rng):
            faults.add(met)
    return faults, replies


def test_fishers_test_gives_the_exact_chance():
    chance = log_chance(Share(faults=3, replies=4), Share(faults=1, replies=4))
    assert math.exp(chance) == pytest.approx(17 / 70)


@pytest.mark.parametrize(
    ("strikes", "cause"),
    [
        (lambda met, rng: "c" in met and rng.random() < 0.03, ("c",)),
        (lambda met, rng: {"b", "g"} <= met and rng.random() < 0.2, ("b", "g")),
        (lambda met, rng: rng.random() < 0.02, ()),
    ],
)
def test_the_cause_is_the_condition_that_faults_go_with(strikes, cause):
    faults, replies = tallies(strikes)
    assert best_cause(faults, replies)[0] == cause
    assert len(replies) <= 1 + 8 + 28


@pytest.mark.parametrize(
    ("task", "text", "symptom"),
    [
        ("recall", "481920", None),
        ("recall", "The order number for the lamps is **481920**.", None),
        ("recall", "I was not told that.", "wrong"),
        ("recall", "481902", "wrong"),
        ("recall", "736514", "cross-request-leak"),
        ("recall", "!!!!!!!!", "garbled"),
        ("recall", "ant ]( zur 极 == wheel", "garbled"),
        ("recall", "the " * 20, "garbled"),
        ("prose", "The café's porter — a quiet man — left early.", None),
        ("count", COUNT + "10", None),
        ("count", COUNT + "... and so on.", None),
        ("count", "Here is the list:", None),
        ("count", COUNT + "1004, 1005", "miscounted"),
        ("count", COUNT + "!!!!!!!!!!!!", "garbled"),
    ],
)
def test_a_replys_symptom(task, text, symptom):
    reply = Reply({"temperature": 0}, content=text, finish_reason="stop", usage=USAGE)
    written = Written(Request({}), "1000" if task == "count" else "481920", ["481920"])
    step, planted = Step(id=1, conversation=1, task=task), {"481920", "481902", "736514"}
    found = symptom_of(step, written, reply, planted, ())
    assert (found and found.name) == symptom


def blame_of(symptom, faults, invented=0, **evidence):
    case, replies = Case(symptom, "", **evidence), Tally({(): 3000})
    case.seen[()] = faults
    case.recovered[()], case.repeated[()] = case.flipped, case.unflipped
    return Blame(case, replies, True, invented, 0, 1)


def test_rare_invented_are_the_serves_only_if_they_do_not_repeat_alone():
    assert not blame_of("wrong", 9, flipped=2, unflipped=7).is_the_serves
    assert blame_of("wrong", 9, flipped=9, tries=100).is_the_serves
    few = blame_of("wrong", 3, flipped=3, tries=100)
    assert (few.is_the_serves, few.is_in_doubt) == (False, True)


def test_a_model_that_invents_many_numbers_may_hit_a_planted_one():
    assert not blame_of("cross-request-leak", 1, 300, leaked={"736514"}).is_the_serves
    assert blame_of("cross-request-leak", 1, 0, leaked={"736514"}).is_the_serves


def test_long_counts_that_all_go_wrong_at_one_depth_are_the_serves():
    assert not blame_of("miscounted", 3, depths=[900, 2500, 4100]).is_the_serves
    assert blame_of("miscounted", 3, depths=[4090, 4096, 4100]).is_the_serves


def test_a_seed_decides_the_trace():
    def drawn(seed):
        return [*islice(Trace(seed, Sizing(pool_tokens=4096, longest_prompt=600)), 300)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert max(step.tokens + step.shared_tokens for step in drawn(1)) <= 600


def test_the_best_pair_need_not_hold_the_best_single_condition():
    faults, replies = Tally(), Tally()
    groups = {"a b decoy": (36, 36), "a b": (6, 6), "decoy": (4, 0), "a": (30, 0), "b": (30, 0)}
    for conditions, (count, wrong) in (groups | {"": (100, 0)}).items():
        for number in range(count):
            for tally in (replies, faults)[: 1 + (number < wrong)]:
                tally.add(conditions.split())
    assert best_cause(faults, replies, "ab".__contains__)[0] == ("a", "b")
    assert best_cause(faults, replies)[0] == ("a", "b")
