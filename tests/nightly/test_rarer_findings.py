"""Findings about a night as a whole."""

import json
from pathlib import Path

from tests.proxies import rewriting


def test_a_check_that_fails_again_after_it_was_mended(nights):
    for faults in (["schema-ignored"], []):
        nights(*faults)
        assert "check-flaky" not in nights.codes
    nights("schema-ignored")
    assert "check-flaky" in nights.codes


def test_a_tier_that_must_choose_a_model_does_not_stop_the_others(nights, sim):
    two_models = sim(through=rewriting(r'"data": ?\[', '"data": [{"id": "other"}, '))
    unclear = f'[tiers.unclear]\nbase_url = "{two_models.url}"'
    nights.configure(rest=unclear)
    assert (nights()["tier"], nights.codes) == ("unclear", {"tier-not-run"})
    assert json.loads(Path("evidence/fast/nightly.json").read_text())["passed"]
    assert nights.exit != 0


def test_a_night_with_another_workload_is_not_compared(nights):
    for _ in range(3):
        nights()
    nights.configure("latency.prompt_tokens = 999")
    nights(slower=3)
    assert (nights.exit, "workload-differs" in nights.codes) == (0, True)
