"""Intervals against printed tables, and against scipy.stats."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from preflight.latency.statistics import fewest_for, mean_with_interval, share_with_interval
from tests.conftest import write_config


@pytest.mark.parametrize(
    ("count", "t"), [(2, 12.706), (3, 4.303), (4, 3.182), (10, 2.262), (20, 2.093), (121, 1.980)]
)
def test_a_mean_has_students_interval(count, t):
    values = 1000 + np.arange(count, dtype=float)
    mean = mean_with_interval("x", values)
    assert (mean.high - mean.value) / stats.sem(values) == pytest.approx(t, abs=0.0005)
    assert (mean.value - mean.low) / stats.sem(values) == pytest.approx(t, abs=0.0005)


@pytest.mark.parametrize("hits", [0, 20, 100, 200])
def test_a_share_without_bursts_has_wilsons_interval(hits):
    spread_evenly = (np.arange(200) % 10 < hits / 20).astype(float)
    share = share_with_interval("x", spread_evenly)
    wilson = stats.binomtest(hits, 200).proportion_ci(method="wilson")
    assert (share.low, share.high) == pytest.approx(tuple(wilson))


@pytest.mark.parametrize(("quantile", "count"), [(0.5, 6), (0.9, 36), (0.95, 72), (0.99, 368)])
def test_the_fewest_values_that_bound_a_quantile(quantile, count):
    assert fewest_for(quantile) == count
    all_below = stats.binom.pmf([count, count - 1], [count, count - 1], quantile)
    assert all_below[0] <= 0.025 < all_below[1]


def test_a_gate_without_latency_limits_does_not_import_scipy(sim):
    write_config(sim(context=9000).url, 'checks = ["smoke", "json", "tools", "stream", "latency"]')
    command = [sys.executable, "-X", "importtime", "-m", "preflight", "--tier", "fast"]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    assert " pydantic\n" in log
    assert " scipy\n" not in log
