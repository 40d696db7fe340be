import json
import re
from itertools import islice

import pytest

from preflight.soak.trace import Trace


@pytest.fixture
def soak(cli, monkeypatch):
    """Soak for a number of steps, so that the machine's speed does not decide what is sent."""
    monkeypatch.setattr("preflight.soak.sizing._LONGEST_ANSWER", 600)
    monkeypatch.setattr("preflight.soak.sizing._LONGEST_PREFILL_S", 10**6)
    monkeypatch.setattr("preflight.soak.sizing._SLOW_TOKENS_A_SECOND", 0)
    monkeypatch.setattr("preflight.soak.judge._MOST_TRIES", 100)
    monkeypatch.setattr("preflight.soak.player._LONG_A_ROUND", 1)

    def run(serve, steps, *flags):
        monkeypatch.setattr("preflight.soak.run.Trace", lambda *given: islice(Trace(*given), steps))
        where = ["--base-url", serve.url, "--model", "sim"]
        return cli("soak", *where, "--duration", "1h", "--seed", 1, "--json", *flags)

    return run


@pytest.fixture
def tampering(monkeypatch):
    """Register a simulator fault that is listed nowhere, and return its name."""
    from preflight.sim.faults.registry import FAULTS, Fault

    def register(tamper, stage="model"):
        monkeypatch.setitem(FAULTS, "unlisted", Fault(stage, tamper, False, False))
        return "unlisted"

    return register


def misremember(exchange):
    exchange.content = re.sub(r"\d{6}", lambda value: value[0][::-1], exchange.content)


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
