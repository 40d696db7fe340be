import json
import re

import pytest

from preflight.evidence.codes import finding
from preflight.evidence.watch import WatchCause
from preflight.notify.message import message
from tests.conftest import write_config

from .harness import SMOKE, until


def test_text_from_a_model_stays_text():
    hostile = "` <!channel> <@U1> @here *bold* <https://a.example|b> &lt;\n# title"
    cause = WatchCause(finding=finding("wrong-answer", hostile), checks=[])
    body = message("watch", "fast", "fail", "", [cause])
    assert not re.search("[<>@]|://", json.dumps(body, ensure_ascii=False))
    [seen] = [line for line in body["text"].splitlines() if "bold" in line]
    assert re.fullmatch("Seen: `[^`]*&amp;lt;[^`]*title`", seen)


@pytest.mark.slow
def test_a_failing_webhook_is_retried_and_blocks_nothing(replica, watch, webhook):
    webhook.statuses += [500] * 1000
    serve = replica("nan-exclamations")
    routes = watch(serve, keys=SMOKE)
    until(lambda: routes.log.count("the webhook failed (HTTP 500); retrying"))
    serve.settings.faults = ()
    routes.reaches("pass")
    until(lambda: routes.metric("unsent_notifications") == 2)
    webhook.statuses.clear()
    until(lambda: len(webhook.messages) == 2, seconds=400)
    assert (webhook.verdicts, routes.log.count("hush")) == (["fail", "pass"], 0)


@pytest.mark.slow
def test_a_night_is_announced_when_it_changes(sim, webhook, cli):
    write_config((serve := sim()).url, 'nightly_checks = ["smoke"]')

    def night(*faults):
        serve.settings.faults = faults
        outcome = cli("nightly", "--notify-env", "HOOK")
        assert "hush" not in outcome.out + outcome.err
        return outcome.exit, webhook.verdicts

    assert night() == (0, [])
    webhook.statuses += [503] * 3
    assert night("nan-exclamations") == (1, [])
    assert night("nan-exclamations") == night("nan-exclamations") == (1, ["fail"])
    cause = webhook.messages[0]["causes"][0]
    assert (cause["code"], cause["replicas"]) == ("repetition", [serve.url])
    assert cli(*cause["replay"].split()[1:]).exit == 1
    assert night() == night() == (0, ["fail", "pass"])
