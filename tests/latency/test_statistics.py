"""Intervals against printed tables."""

import math

import numpy as np
import pytest

from preflight.latency.statistics import fewest_for, mean_with_interval, share_with_interval


@pytest.mark.parametrize(
    ("count", "t"),
    [
        (2, 12.7062),
        (3, 4.3027),
        (4, 3.1824),
        (10, 2.2622),
        (20, 2.0930),
        (121, 1.9799),
        (1001, 1.9623),
    ],
)
def test_a_mean_has_students_interval(count, t):
    values = 1000 + np.arange(count, dtype=float)
    mean = mean_with_interval("x", values)
    standard_error = values.std(ddof=1) / math.sqrt(count)
    assert (mean.high - mean.value) / standard_error == pytest.approx(t, abs=0.0001)
    assert (mean.value - mean.low) / standard_error == pytest.approx(t, abs=0.0001)


@pytest.mark.parametrize(
    ("hits", "wilson"),
    [
        (0, (0.0, 0.018845)),
        (20, (0.06567, 0.149406)),
        (100, (0.431361, 0.568639)),
        (200, (0.981155, 1.0)),
    ],
)
def test_a_share_without_bursts_has_wilsons_interval(hits, wilson):
    spread_evenly = (np.arange(200) % 10 < hits / 20).astype(float)
    share = share_with_interval("x", spread_evenly)
    assert (share.low, share.high) == pytest.approx(wilson, abs=1e-6)


@pytest.mark.parametrize(("quantile", "count"), [(0.5, 6), (0.9, 36), (0.95, 72), (0.99, 368)])
def test_the_fewest_values_that_bound_a_quantile(quantile, count):
    assert fewest_for(quantile) == count
    assert quantile**count <= 0.025 < quantile ** (count - 1)
