import pytest

from preflight.evidence.store import Store
from tests.traffic import compared, traffic


def store_canary(site, slower=1, **changes):
    result = compared(traffic(1, 900), traffic(1, 900, slower=slower))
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


def test_the_newest_canary_counts_whatever_its_verdict_field_says(site):
    store_canary(site, slower=0.5)
    store_canary(site, slower=2, verdict="pass")
    assert site.promote().codes == {"canary-not-passing"}
    assert site.is_as_before()


def test_a_canary_more_lenient_than_the_tier_is_refused(site):
    store_canary(site, slower=0.5, max_ratio=3)
    assert site.promote().codes == {"canary-outdated"}
