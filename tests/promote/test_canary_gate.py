import time
from dataclasses import replace

import pytest

from preflight.evidence.store import Store
from tests.traffic import compared, traffic


def store_canary(site, slower=1, age=0, **changes):
    canary = traffic(1, 900, slower=slower)
    canary = replace(canary, start=canary.start - canary.start[-1] + time.time() - age)
    result = compared(traffic(1, 900), canary)
    result = result.model_copy(update={"tier": "fast", **changes})
    Store(site.evidence).begin(result)
    return result


@pytest.fixture
def site(site, tmp_path):
    site.configure(tier="require_canary = true")
    site.evidence = tmp_path / "evidence"
    return site


def test_a_passing_canary_is_named_in_the_receipt(site):
    result = store_canary(site, slower=0.5)
    outcome = site.promote()
    assert (outcome.exit, outcome.json["canary_run_id"]) == (0, result.run_id)


def test_without_a_canary_it_is_refused(site):
    assert site.promote().codes == {"canary-missing"}


@pytest.mark.slow
def test_the_newest_canary_counts_whatever_its_verdict_field_says(site):
    store_canary(site, slower=0.5)
    store_canary(site, slower=2, verdict="pass")
    assert site.promote().codes == {"canary-not-passing"}
    assert site.is_as_before()


def test_a_canary_more_lenient_than_the_tier_is_refused(site):
    store_canary(site, slower=0.5, max_ratio=3)
    assert site.promote().codes == {"canary-outdated"}


@pytest.mark.parametrize(
    ("age", "why"),
    [(90 * 86400, "90 days old"), (time.time(), "do not tell"), (-9 * 86400, "still to come")],
    ids=["old", "undated", "future"],
)
def test_age_is_that_of_the_records(age, why, site):
    store_canary(site, slower=0.5, age=age)
    [found] = site.promote().findings
    assert (found["code"], why in found["message"]) == ("canary-outdated", True)


def test_a_canary_that_says_fail_is_not_taken_for_a_pass(site):
    store_canary(site, slower=0.5, verdict="fail")
    assert site.promote().codes == {"canary-not-passing"}
