from contextlib import ExitStack

import pytest

from .harness import SMALL, Receiver, Replica, watching, write_tier


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def replica(stack):
    def start(*faults, **options):
        stack.callback((started := Replica(*faults, **options)).kill)
        return started

    return start


@pytest.fixture
def webhook(host, monkeypatch):
    monkeypatch.setenv("HOOK", host(receiver := Receiver()) + "/T000/hush-hush")
    monkeypatch.setattr("preflight.notify.webhook.FIRST_RETRY_S", 0.001)
    return receiver


@pytest.fixture
def watch(webhook, stack):
    """Watch these replicas as the tier `fast`. With none, the config is used as it is."""

    def start(*replicas, keys=SMALL, **options):
        if replicas:
            write_tier(replicas, keys)
        return stack.enter_context(watching(**{"every": 0.1, "notify_env": "HOOK"} | options))

    return start
