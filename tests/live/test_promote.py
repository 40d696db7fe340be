"""Promotions of a real llama.cpp serve behind a real LiteLLM proxy."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from tests.conftest import ROOT, write_config

from . import router
from .servers import free_port, llama_server, wait_until_up

pytestmark = pytest.mark.live

LIVE, CANDIDATE = Path("router.yaml"), Path("router.new.yaml")


@pytest.fixture(scope="module")
def serves():
    with llama_server() as fast, llama_server("-a", "big") as heavy:
        yield fast, heavy


def config(fast_url, fast_model, heavy_url, **fast_params):
    def row(route, url, model, **more):
        params = {"model": f"openai/{model}", "api_base": url, "api_key": "none", **more}
        return {"model_name": route, "litellm_params": params}

    return yaml.safe_dump(
        {
            "model_list": [
                row("fast", fast_url, fast_model, **fast_params),
                row("heavy", heavy_url, "big"),
            ],
            "router_settings": {"fallbacks": [{"fast": ["heavy"]}], "num_retries": 0},
            "litellm_settings": {"telemetry": False},
        }
    )


@pytest.fixture
def promote(serves, cli, monkeypatch):
    """LiteLLM sends both routes to the heavy serve, until a promotion says otherwise."""
    fast, heavy = serves
    port = free_port()
    health = f"http://127.0.0.1:{port}/health/readiness"
    monkeypatch.setenv("LITELLM_MASTER_KEY", "sk-only-for-this-test")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    LIVE.write_text(config(heavy, "big", heavy))
    reload = [sys.executable, "-m", router.__name__, str(LIVE.resolve()), str(port)]
    tier = """
        model = "smol"
        route = "fast"
        seed = 1
        checks = ["smoke", "tools"]
        tool_batch = 2
        shared_prefix_tokens = 100"""
    rest = f"""
        [tiers.heavy]
        base_url = "{heavy}"
        route = "heavy"
        [router]
        base_url = "http://127.0.0.1:{port}/v1"
        health_url = "{health}"
        api_key_env = "LITELLM_MASTER_KEY"
        config = "{LIVE}"
        reload = {json.dumps(reload)}"""
    write_config(fast, tier, rest)

    def run(candidate):
        CANDIDATE.write_text(candidate)
        return cli("promote", "--tier", "fast", "--candidate", CANDIDATE, "--yes", "--json")

    router.restart(LIVE.resolve(), port)
    try:
        assert wait_until_up(health)
        yield run
    finally:
        router.stop(LIVE.resolve())


def test_a_serve_is_promoted_and_rolled_back(serves, promote, cli):
    old, new = LIVE.read_text(), config(serves[0], "smol", serves[1])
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
    outcome = promote(config(serves[0], "smol", serves[1], timeout=0.001))
    assert (outcome.exit, outcome.json["outcome"]) == (1, "rolled-back")
    assert (outcome.codes, LIVE.read_text()) == ({"route-fell-back"}, old)
