import itertools
import random

import pytest

from preflight.evidence.codes import finding
from preflight.watch.tally import MISS_RATE, Count, Tally, healthy_rate


def probes_until_alarm(code, fails, most):
    tally, rate = Tally(), healthy_rate(finding(code, ""))
    for sent in range(1, most + 1):
        if not fails():
            tally.passed()
        elif tally.failed(rate):
            return sent
    return None


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("serve-died", 1),
        ("model-swapped", 2),
        ("http-error", 3),
        ("repetition", 4),
        ("gibberish", 4),
        ("wrong-answer", 7),
    ],
)
def test_a_steady_fault_takes_more_probes_if_a_model_can_cause_it(code, needed):
    assert probes_until_alarm(code, lambda: True, 10) == needed


@pytest.mark.parametrize(
    ("codes", "needed"),
    [
        (["http-error", "gibberish"], 4),
        (["gibberish", "http-error"], 4),
        (["gibberish", "wrong-answer", "wrong-answer"], 7),
    ],
)
def test_a_fault_that_changes_its_code_is_counted_as_one(codes, needed):
    tally, rates = Tally(), (healthy_rate(finding(code, "")) for code in itertools.cycle(codes))
    assert next(filter(None, map(tally.failed, rates))) == (needed, needed)


@pytest.mark.parametrize(
    ("code", "rate"), [("http-error", 0.1), ("repetition", 0.2), ("wrong-answer", 0.5)]
)
def test_a_fault_that_comes_and_goes_is_found(code, rate):
    rng = random.Random(1)
    assert probes_until_alarm(code, lambda: rng.random() < rate, 150)


@pytest.mark.slow
def test_a_weak_model_raises_no_alarm():
    rng = random.Random(1)
    assert probes_until_alarm("wrong-answer", lambda: rng.random() < MISS_RATE / 2, 100_000) is None


def test_a_rare_fault_takes_longer_to_clear():
    counts = [(100, 100), (4, 4), (3, 4), (10, 100), (4, 100)]
    assert [Count(*count).clean_needed for count in counts] == [3, 9, 14, 62, 100]


@pytest.mark.parametrize(("slips", "clean"), [(1, 5), (2, 34)])
def test_unconfirmed_garbage_is_followed_up_until_it_looks_like_chance(slips, clean):
    tally = Tally()
    for _ in range(slips):
        assert tally.failed(healthy_rate(finding("repetition", ""))) is None
    while tally.is_suspect:
        tally.passed()
    assert tally.clean_in_a_row == clean
