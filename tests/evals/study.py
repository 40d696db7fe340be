"""Seeded pairs of serves, judged as `compare` judges them."""

import random
from typing import NamedTuple

from preflight.evals.live import MOST_SAMPLES, ROUND
from preflight.evals.paired import DropRule, Tally


class Serves(NamedTuple):
    """The control gets 80% right. Each figure is a share of the samples."""

    # Answered at random, on each side.
    unstable: float = 0.05
    drop: float = 0
    # The candidate's lost answers come as errors.
    as_errors: bool = False
    # The control fails with an error on just the samples that the candidate lost.
    masked: bool = False

    def answer(self, rng):
        """The control's answer and the candidate's: right, wrong, or None for an error."""
        place = rng.random()
        if place < self.drop:
            return None if self.masked else True, None if self.as_errors else False
        if place < self.drop + self.unstable:
            return rng.random() < 0.5, rng.random() < 0.5
        return (place < 0.8 + self.unstable / 2,) * 2


def judged(serves, seed, samples=None):
    """The verdict, and the samples that it took. With no count, it goes on until it is settled."""
    rng, rule = random.Random(seed), DropRule(0.05, sequential=samples is None)
    count = lost = gained = lost_at_worst = 0
    while True:
        for _ in range(samples or ROUND):
            control, candidate = serves.answer(rng)
            count += 1
            lost += bool(control) > bool(candidate)
            gained += bool(control) < bool(candidate)
            lost_at_worst += control is not False and not candidate
        verdict = rule.judge(
            Tally(count, lost, gained), Tally(count, lost_at_worst, gained)
        ).verdict
        if samples or verdict != "inconclusive" or count >= MOST_SAMPLES:
            return verdict, count
