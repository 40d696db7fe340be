"""A real LiteLLM proxy for a test, and the config that lets preflight promote through it."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.conftest import ROOT

from . import router
from .servers import free_port, wait_until_up

LIVE, CANDIDATE = Path("router.yaml"), Path("router.new.yaml")
KEY_VARIABLE = "LITELLM_MASTER_KEY"


def row(route, url, served, **more):
    params = {"model": f"openai/{served}", "api_base": url, "api_key": "none", **more}
    return {"model_name": route, "litellm_params": params}


def config(*rows, fallbacks=(), **settings):
    return yaml.safe_dump(
        {
            "model_list": list(rows),
            "router_settings": {"fallbacks": list(fallbacks), "num_retries": 0},
            "litellm_settings": {"telemetry": False, **settings},
        }
    )


@contextmanager
def proxy(text, monkeypatch, program=None):
    """Yields its base URL, and the [router] section that describes it."""
    root = f"http://127.0.0.1:{(port := free_port())}"
    monkeypatch.setenv(KEY_VARIABLE, "sk-only-for-this-test")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    LIVE.write_text(text)
    reload = [sys.executable, "-m", router.__name__, str(LIVE.resolve()), str(port)]
    section = f"""
        [router]
        base_url = "{root}/v1"
        health_url = "{root}/health/readiness"
        api_key_env = "{KEY_VARIABLE}"
        config = "{LIVE}"
        wait = "10m"
        reload = {json.dumps(reload)}"""
    router.restart(LIVE.resolve(), port, program)
    try:
        assert wait_until_up(f"{root}/health/readiness")
        yield f"{root}/v1", section
    finally:
        router.stop(LIVE.resolve())
