"""Promotions that end in a finding which needs a broken router or disk."""

import errno
import re

from preflight.promote.journal import Journal
from tests.proxies import intercepting


def test_a_router_that_changes_the_prompt_is_rolled_back(make_site):
    async def redact(scope, body):
        for message in body.get("messages", ()):
            message["content"] = re.sub(r"\d{6}", "111111", message["content"])

    site = make_site(router_through=intercepting(redact))
    outcome = site.promote()
    assert (outcome.exit, outcome.codes) == (1, {"route-answer-wrong"})
    assert (outcome.json["outcome"], site.is_as_before()) == ("rolled-back", True)


def test_a_disk_that_is_full_stops_the_promotion(site, monkeypatch):
    def full(journal, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Journal, "keep", full)
    outcome = site.promote()
    assert (outcome.exit, outcome.codes) == (1, {"promotion-error"})
    assert "No space left" in outcome.findings[0]["message"]
    assert (outcome.json["outcome"], site.is_as_before()) == ("refused", True)


def test_a_rollback_that_fails_is_the_first_finding(site):
    site.configure(reload=["false"])
    outcome = site.promote()
    assert (outcome.exit, outcome.findings[0]["code"]) == (1, "rollback-failed")
