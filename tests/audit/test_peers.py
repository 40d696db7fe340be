"""A backend is judged against its peers for what a healthy serve does too."""

import random

import pytest

from preflight.audit.peers import Peers
from preflight.audit.traits import WAS_REFUSED
from tests.conftest import write_config

from .logs import NOON, TOOL, asking, calling, failed, litellm, saying, write_log

WITH_TOOLS, LONG = asking(tools=[TOOL]), asking("The parcel left the depot. " * 400)


@pytest.fixture
def audit(cli):
    def run(row, *flags):
        """Audit three hours of three backends, with 60 rows an hour."""
        rows = (row(n) | {"startTime": NOON + 60 * n} for n in range(180))
        return cli("audit", write_log(rows), "--json", *flags)

    return run


def counted(number, tokens):
    usage = {"prompt_tokens": tokens, "completion_tokens": 30, "total_tokens": tokens + 30}
    return litellm(number, saying() | {"usage": usage}, LONG)


def of_client(row, name):
    return row | {"metadata": {"user_api_key_hash": str(name)}}


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        (litellm, lambda n: failed(n, 404, "model Zelda not found"), "HTTP 404 (model-not-found)"),
        (litellm, lambda n: failed(n, 499), "given up by the client"),
        (litellm, lambda n: litellm(n, saying(finish="length")), "ran to the token cap"),
        (litellm, lambda n: litellm(n, saying("Zelda жук 的 한 x")), "scripts"),
        (
            lambda n: litellm(n, calling(), WITH_TOOLS),
            lambda n: litellm(n, None, WITH_TOOLS),
            "made no call",
        ),
        (lambda n: counted(n, 2400), lambda n: counted(n, 512), "as if cut"),
    ],
)
def test_a_trait_is_a_fault_only_where_one_backend_has_it(usual, odd, words, audit):
    assert audit(lambda n: odd(n) if n % 7 == 0 else usual(n)).exit == 0
    outcome = audit(lambda n: odd(n) if n % 3 == 2 and n >= 120 else usual(n))
    [found] = outcome.findings
    assert (outcome.exit, found["code"], "Zelda" in outcome.out) == (1, "backend-differs", False)
    for expected in (words, "from http://gpu-2:8000/v1", "2026-09-22 14:0", "log.jsonl:123"):
        assert expected in found["message"]


def test_refusals_of_one_backend_fail_unless_they_are_waived(audit):
    def row(n):
        return of_client(failed(n, 400) if n % 12 == 2 else litellm(n), n % 7)

    outcome = audit(row)
    assert (outcome.exit, outcome.codes) == (1, {"backend-differs"})
    write_config("http://localhost:1/v1", 'waive.backend-differs = "it has a small window"')
    assert audit(row, "--tier", "fast").exit == 0


@pytest.mark.parametrize(
    "refused",
    [
        lambda n: of_client(failed(n, 400), "pinned"),
        lambda n: of_client(failed(n, 400), n % 7) | {"messages": asking("Again.")["messages"]},
        lambda n: failed(n, 400) | {"model_group": "typo"},
    ],
)
def test_what_a_router_keeps_on_one_backend_is_not_held_against_it(refused, audit):
    def row(n):
        return refused(n) if n % 12 == 2 else of_client(litellm(n), n % 7)

    assert "backend-differs" not in audit(row).codes


def test_an_hour_of_nothing_but_refusals_is_no_pass_unless_it_is_one_clients(audit):
    outcome = audit(lambda n: of_client(failed(n, 400) if n >= 120 else litellm(n), n % 7))
    assert (outcome.exit, outcome.codes) == (3, {"audit-incomplete"})
    assert "That began at 2026-09-22 14:00 UTC" in outcome.findings[0]["message"]
    lone = audit(
        lambda n: of_client(failed(n, 400), 0) if n >= 120 else of_client(litellm(n), n % 7)
    )
    assert lone.exit == 0


@pytest.mark.slow
def test_refusals_that_come_in_waves_to_unequal_backends_blame_none(monkeypatch):
    monkeypatch.setattr("preflight.audit.peers._MOST_SOURCES", 100)
    rng, example = random.Random(1), {"": ("row", "")}
    for _ in range(40):
        peers = Peers()
        for hour in range(12):
            rate, weights = rng.choice([0, 0.02, 0.5]), [rng.random() ** 3 for _ in "abc"]
            for backend in rng.choices("abc", weights, k=100):
                traits, sources = (
                    {WAS_REFUSED: rng.random() < rate},
                    [("conversation", rng.random())],
                )
                peers.count(backend, "m", NOON + 3600 * hour, traits, sources, example)
        assert (any(peers.differences(0.01)), len(peers._sources) <= 101) == (False, True)
