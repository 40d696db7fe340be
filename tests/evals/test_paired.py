import pytest
from hypothesis import given
from hypothesis import strategies as st

from preflight.evals.paired import DropRule, Tally

from .study import Serves, judged


def test_with_no_flips_the_interval_is_wilsons():
    assert DropRule(0.05).judge(Tally(100, 0, 0)).high == pytest.approx(1.96**2 / 103.84, abs=1e-4)
    assert [DropRule(0.05).judge(Tally(n, 0, 0)).verdict for n in (72, 73)] == [
        "inconclusive",
        "pass",
    ]


def test_the_lower_end_passes_zero_where_mcnemars_test_does():
    # His statistic is the square root of the lost samples here, and 0.25% lies at 2.81.
    assert [DropRule(0.05).judge(Tally(50, lost, 0)).low > 0 for lost in (7, 8)] == [False, True]
    assert DropRule(0.05, suites=4).judge(Tally(50, 8, 0)).verdict == "inconclusive"


@given(st.lists(st.integers(0, 10**5), min_size=3, max_size=3), st.booleans())
def test_the_interval_holds_the_drop(counts, sequential):
    tally = Tally(sum(counts), *counts[:2])
    low, high, _ = DropRule(0.05, sequential=sequential).judge(tally)
    assert -1 <= low <= tally.drop <= high <= 1


@pytest.mark.parametrize(
    ("serves", "verdicts"),
    [
        (Serves(), {"pass"}),
        (Serves(drop=0.1), {"fail"}),
        (Serves(drop=0.1, as_errors=True), {"fail"}),
        (Serves(drop=0.1, masked=True), {"inconclusive"}),
    ],
)
def test_seeded_serves(serves, verdicts):
    assert {judged(serves, seed)[0] for seed in range(4 if serves.masked else 30)} == verdicts
