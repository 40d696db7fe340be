import json
import re
from datetime import timedelta

import pytest

from preflight.evidence.codes import finding
from preflight.evidence.watch import WatchCause
from preflight.notify.message import message
from preflight.watch.news import take_for_history, take_for_message
from preflight.watch.state import Standing
from tests.conftest import write_config

from .harness import SMOKE, until


def test_text_from_a_model_stays_text():
    hostile = "` <!channel> <@U1> @here *bold* <https://a.example|b> &lt;\n# title"
    cause = WatchCause(finding=finding("wrong-answer", hostile), checks=[])
    body = message("watch", "fast", "fail", "", [cause])
    assert not re.search("[<>@]|://", json.dumps(body, ensure_ascii=False))
    [seen] = [line for line in body["text"].splitlines() if "bold" in line]
    assert re.fullmatch("Seen: `[^`]*&amp;lt;[^`]*title`", seen)


def test_a_fault_that_keeps_coming_back_is_announced_twice():
    standing, history, messages = Standing(), [], []

    def becomes(verdict, code=None, minutes_ago=0):
        standing.update(verdict)
        standing.since -= timedelta(minutes=minutes_ago)
        causes = [WatchCause(finding=finding(code, ""), checks=[])] if code else []
        history.extend([code] * take_for_history(standing, causes))
        messages.extend([code] * take_for_message(standing, causes))

    for _ in range(5):
        becomes("fail", "repetition")
        becomes("pass")
    assert (history, messages) == (["repetition", None] * 5, ["repetition", None, "repetition"])
    becomes("fail", "http-error")
    becomes("pass", minutes_ago=11)
    assert messages[3:] == ["http-error", None]


@pytest.mark.slow
def test_news_that_follows_a_message_is_gathered(replica, watch, webhook, monkeypatch):
    serves = [replica(), replica(), replica()]
    routes, clock = watch(*serves, keys=SMOKE), [0.0]
    routes.reaches("pass")
    monkeypatch.setattr("preflight.watch.tier.monotonic", lambda: clock[0])
    clock[0] = 1e12
    for count, serve in enumerate(serves, 1):
        serve.kill()
        until(lambda count=count: routes.log.count("FAIL unreachable") == count)
    clock[0] += 60
    until(lambda: len(webhook.messages) == 2)
    assert [len(message["causes"][0]["replicas"]) for message in webhook.messages] == [1, 2]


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
