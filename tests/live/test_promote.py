"""Promotions of a real llama.cpp serve behind a real LiteLLM proxy."""

import pytest

from tests.conftest import write_config

from . import litellm
from .litellm import CANDIDATE, LIVE, row
from .servers import llama_server

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def serves():
    with llama_server() as fast, llama_server("-a", "big") as heavy:
        yield fast, heavy


def config(fast_url, fast_model, heavy_url, **fast_params):
    rows = row("fast", fast_url, fast_model, **fast_params), row("heavy", heavy_url, "big")
    return litellm.config(*rows, fallbacks=[{"fast": ["heavy"]}])


@pytest.fixture
def promote(serves, cli, monkeypatch):
    """LiteLLM sends both routes to the heavy serve, until a promotion says otherwise."""
    fast, heavy = serves
    tier = """
        model = "granite"
        route = "fast"
        seed = 1
        checks = ["smoke", "tools"]
        tool_batch = 2
        shared_prefix_tokens = 100"""

    def run(candidate):
        CANDIDATE.write_text(candidate)
        return cli("promote", "--tier", "fast", "--candidate", CANDIDATE, "--yes", "--json")

    with litellm.proxy(config(heavy, "big", heavy), monkeypatch) as (_, router):
        write_config(fast, tier, f'[tiers.heavy]\nbase_url = "{heavy}"\nroute = "heavy"\n{router}')
        yield run


def test_a_serve_is_promoted_and_rolled_back(serves, promote, cli):
    old, new = LIVE.read_text(), config(serves[0], "granite", serves[1])
    outcome = promote(new)
    assert (outcome.exit, outcome.json["outcome"], LIVE.read_text()) == (0, "promoted", new)
    assert cli("verify", "--tier", "fast").exit == 0
    assert cli("rollback", "--tier", "fast", "--yes").exit == 0
    assert LIVE.read_text() == old


@pytest.mark.deep
def test_a_stale_model_name_is_refused(serves, promote):
    before = LIVE.stat()
    outcome = promote(config(serves[0], "last-months-model", serves[1]))
    assert (outcome.exit, outcome.codes) == (1, {"candidate-stale-model"})
    assert (LIVE.stat().st_ino, LIVE.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.deep
def test_a_promotion_that_a_fallback_answers_is_undone(serves, promote):
    old = LIVE.read_text()
    # The candidate reads well, but no reply of the new serve can meet its timeout.
    outcome = promote(config(serves[0], "granite", serves[1], timeout=0.001))
    assert (outcome.exit, outcome.json["outcome"]) == (1, "rolled-back")
    assert (outcome.codes, LIVE.read_text()) == ({"route-fell-back"}, old)
