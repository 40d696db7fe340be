"""The real LiteLLM's response cache and fallback, in front of simulators that die."""

import httpx
import pytest
from starlette.responses import Response

from preflight.send.target import FIXED_PROMPT
from tests.conftest import write_config
from tests.proxies import intercepting

from . import litellm
from .litellm import CANDIDATE, KEY_VARIABLE, row

pytestmark = pytest.mark.live

CACHE = {"cache": True, "cache_params": {"type": "local"}}


@pytest.fixture
def mortal(sim):
    """A simulator, and a list. Once that holds anything, it answers 500."""
    dead = []

    async def fail(scope, body):
        return Response("down", 500) if dead else None

    return sim(through=intercepting(fail)), dead


def test_neither_the_cache_nor_a_fallback_vouches_for_a_dead_backend(mortal, sim, cli, monkeypatch):
    serve, dead = mortal
    rows = [row(name, serve.url, "sim") for name in ("cached", "backed")]
    text = litellm.config(
        *rows, row("spare", sim().url, "sim"), fallbacks=[{"backed": ["spare"]}], **CACHE
    )
    with litellm.proxy(text, monkeypatch) as (url, _):
        write_config(url, f'api_key_env = "{KEY_VARIABLE}"\nneedle_ctx = "2k"\nseed = 1')

        def as_any_client():
            body = {"model": "cached", "messages": [{"role": "user", "content": FIXED_PROMPT}]}
            headers = {"authorization": "Bearer sk-only-for-this-test"}
            return httpx.post(
                f"{url}/chat/completions", json=body, headers=headers, trust_env=False
            )

        assert "x-litellm-cache-key" not in as_any_client().headers
        assert cli("--model", "cached").exit == cli("verify", "--model", "cached").exit == 0
        dead.append(True)
        assert as_any_client().headers["x-litellm-cache-key"]
        verified = cli("verify", "--model", "cached", "--json")
        cached, backed = (cli("--model", name, "--json") for name in ("cached", "backed"))
    assert (verified.exit, verified.codes) == (3, {"http-error"})
    assert (cached.exit, cached.causes) == (1, ["http-error"])
    assert (backed.exit, backed.causes) == (1, ["route-fell-back"])


@pytest.mark.deep
def test_the_cache_does_not_hide_a_route_that_dies_in_a_promotion(mortal, sim, cli, monkeypatch):
    (other, dead), fast = mortal, sim()
    text = litellm.config(row("fast", fast.url, "sim"), row("other", other.url, "sim"), **CACHE)
    with litellm.proxy(text, monkeypatch) as (_, router):
        # A reload that keeps the process, and so its cache, as a shared Redis would.
        router = router[: router.index("reload")] + 'reload = ["true"]\nsettle = 0'
        others = f'[tiers.other]\nbase_url = "{other.url}"\nroute = "other"\n{router}'
        write_config(fast.url, 'route = "fast"\nchecks = ["smoke"]', others)
        CANDIDATE.write_text(f"{text}# new\n")
        answer = fast.engine.answer
        fast.engine.answer = lambda asked: (dead.extend(asked.tools), answer(asked))
        words = ["--tier", "fast", "--candidate", CANDIDATE, "--allow-simulated", "--yes", "--json"]
        outcome = cli("promote", *words)
    assert (outcome.exit, "other-route-broken" in outcome.codes) == (1, True)
    assert litellm.LIVE.read_text() == text
