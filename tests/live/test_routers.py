"""Promotions and rollbacks through the real LiteLLM and sglang-router, with simulated serves."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml
from starlette.responses import JSONResponse

from preflight import simulate
from preflight.routers.litellm_providers import PROVIDERS
from tests.conftest import ROOT, write_config
from tests.proxies import intercepting

from . import install, litellm, router
from .litellm import CANDIDATE, KEY_VARIABLE, LIVE, config, row
from .servers import free_port, running, wait_until_up

pytestmark = [pytest.mark.live, pytest.mark.deep]

KEY = "sk-of-the-heavy-serve"
TIER = 'route = "fast"\nchecks = ["smoke"]\n'


class Deployment:
    """LiteLLM, and a tier `fast` that is about to be promoted."""

    def __init__(self, cli, monkeypatch, stack):
        self._cli, self._monkeypatch, self._stack = cli, monkeypatch, stack

    def start(self, text, serve, tier=TIER):
        self.url, section = self._stack.enter_context(litellm.proxy(text, self._monkeypatch))
        # The router is restarted, so it can't go on using its old config.
        write_config(serve.url, tier, f"{section}\nsettle = 0")

    def promote(self, text, *flags):
        CANDIDATE.write_text(text)
        words = ["--candidate", CANDIDATE, "--yes", "--allow-simulated", "--json"]
        return self._cli("promote", *words, *flags)

    def rollback(self, *flags):
        return self._cli("rollback", "--yes", "--json", *flags)

    def who_answers(self, route):
        """Return the serve that a client of the route reaches, or None if it gets an error."""
        body = {"model": route, "messages": [{"role": "user", "content": "Say hello."}]}
        headers = {"Authorization": f"Bearer {os.environ[KEY_VARIABLE]}"}
        reply = httpx.post(
            f"{self.url}/chat/completions", json=body, headers=headers, trust_env=False, timeout=60
        )
        return reply.headers["x-litellm-model-api-base"].rstrip("/") if reply.is_success else None


@pytest.fixture
def site(cli, monkeypatch):
    with ExitStack() as stack:
        yield Deployment(cli, monkeypatch, stack)


def ending(outcome):
    failures = {found["code"] for found in outcome.findings if found["severity"] == "error"}
    return outcome.exit, outcome.json["outcome"], failures


def test_bad_candidates_never_reach_the_router(site, sim):
    old, new, replica, heavy = sim(), sim(), sim("tool-markup-leak"), sim(api_key=KEY)
    fast, keyed = row("fast", new.url, "sim"), row("heavy", heavy.url, "sim", api_key=KEY)
    spare = row("spare", old.url, "sim")
    site.start(
        before := config(row("fast", old.url, "sim"), keyed, spare),
        new,
        'route = "fast"\nchecks = ["smoke", "tools"]\ntool_batch = 2',
    )
    with_replica = [fast, row("fast", replica.url, "sim"), keyed]
    for code, rows in {
        "gate-not-passed": [*with_replica, spare],
        "row-broken": [fast, row("heavy", heavy.url, "sim", api_key=f"{KEY}x"), spare],
        "routes-removed": [fast, keyed],
        "candidate-no-provider": [row("fast", new.url, "sim", model="sim"), keyed, spare],
    }.items():
        for flags in (["--dry-run"], []):
            assert ending(site.promote(config(*rows), *flags)) == (1, "refused", {code})
    assert (LIVE.read_text(), site.who_answers("fast")) == (before, old.url)

    replica.settings.faults = ()
    outcome = site.promote(config(*with_replica), "--remove-route", "spare")
    assert ending(outcome) == (0, "promoted", set())
    assert (site.who_answers("heavy"), site.who_answers("spare")) == (heavy.url, None)


def test_a_key_that_only_the_router_can_try_is_undone(site, sim, monkeypatch):
    monkeypatch.setenv("HEAVY_KEY", KEY)
    new, heavy, rare = sim(), sim(api_key=KEY), sim(api_key=KEY)

    def candidate(variable):
        common = row("heavy", heavy.url, "sim", api_key=KEY, weight=99)
        edited = row("heavy", rare.url, "sim", api_key=variable, weight=1)
        return config(row("fast", new.url, "sim"), common, edited)

    site.start(before := candidate(KEY), new)
    outcome = site.promote(candidate("os.environ/HEAVY_KYE"))
    assert (ending(outcome), LIVE.read_text()) == ((1, "rolled-back", {"row-broken"}), before)
    assert ending(site.promote(candidate("os.environ/HEAVY_KEY"))) == (0, "promoted", set())


def test_a_small_weight_is_proven_every_time(site, sim, cli):
    one, two, new = sim(), sim(), sim()
    site.start(config(row("fast", one.url, "sim"), row("fast", two.url, "sim")), new)
    weights = [(one, 48), (two, 47), (new, 5)]
    text = config(*(row("fast", serve.url, "sim", weight=weight) for serve, weight in weights))
    assert ending(site.promote(text)) == (0, "promoted", set())
    for _ in range(20):
        outcome = cli("--checks", "route", "--json")
        # Each row gets four requests by its id, and the route's name gets up to two more.
        assert (outcome.exit, len(outcome.observations("route")) <= 3 * 4 + 2) == (0, True)


def test_every_row_must_carry_tools_and_a_reload_must_take_effect(site, sim):
    new, other = sim(), sim()
    own, spare = row("fast", new.url, "sim"), row("spare", new.url, "sim")
    site.start(config(row("fast", other.url, "sim"), spare), new)
    for dropped in ("tools", "response_format"):
        rare = row("fast", other.url, "sim", weight=0.01, additional_drop_params=[dropped])
        outcome = site.promote(config(row("fast", new.url, "sim", weight=99), rare, spare))
        assert ending(outcome) == (1, "rolled-back", {"route-answer-wrong"})
    assert site.promote(config(own, spare, row("spare", other.url, "sim"))).exit == 0

    settings = Path("preflight.toml")
    settings.write_text(re.sub(r"(?m)^\s*reload = .*", 'reload = ["true"]', settings.read_text()))
    assert ending(site.promote(config(own, spare))) == (1, "rolled-back", {"config-not-loaded"})
    assert ending(site.rollback()) == (1, "refused", {"config-not-loaded"})


def test_a_rollback_to_a_stopped_serve_is_refused(site, sim):
    new, port = sim(), free_port()
    with simulate(port=port) as old:
        site.start(config(row("fast", old, "sim")), new)
        assert site.promote(config(row("fast", new.url, "sim"))).exit == 0
    assert ending(site.rollback()) == (1, "refused", {"old-serve-down"})
    assert site.who_answers("fast") == new.url
    with simulate(port=port):
        assert ending(site.rollback()) == (0, "rolled-back", set())
        assert site.who_answers("fast") == old


def test_a_rollback_that_an_edited_include_defeats_is_refused(site, sim):
    old, new, included = sim(), sim(), Path("fast.yaml")
    included.write_text(before := yaml.safe_dump({"model_list": [row("fast", old.url, "sim")]}))
    site.start(text := f"{config()}include: [{included}]\n", new)
    included.write_text(before.replace(old.url, new.url))
    assert ending(site.promote(text)) == (0, "promoted", set())
    assert ending(site.rollback()) == (1, "refused", {"include-not-restored"})
    assert site.who_answers("fast") == new.url
    included.write_text(before)
    assert ending(site.rollback()) == (0, "rolled-back", set())
    assert site.who_answers("fast") == old.url


def test_an_include_that_was_reloaded_by_hand_is_no_part_of_a_promotion(site, sim):
    new, first, second, included = sim(), sim(), sim(), Path("more.yaml")
    included.write_text(yaml.safe_dump({"model_list": [row("heavy", first.url, "sim")]}))
    site.start(text := f"{config(row('fast', new.url, 'sim'))}include: [{included}]\n", new)
    assert site.promote(text).exit == 0
    included.write_text(included.read_text().replace(first.url, second.url))
    router.restart(LIVE.resolve(), httpx.URL(site.url).port)
    assert wait_until_up(f"{site.url.removesuffix('/v1')}/health/readiness")
    assert site.promote(f"{text}# changed\n").exit == 0
    assert ending(site.rollback()) == (0, "rolled-back", set())


def test_a_rerank_row_needs_no_v1(site, sim):
    async def as_vllm(scope, body):
        if scope["path"] == "/rerank":
            scope["path"] = "/v1/rerank"

    serve = sim(through=intercepting(as_vllm))
    text = (ROOT / "tests/inputs/litellm-rerank-row.yaml").read_text()
    site.start(config(row("fast", serve.url, "sim")), serve, 'route = "rerank"\napi = "rerank"')
    text = text.replace("http://127.0.0.1:25001", serve.url.removesuffix("/v1"))
    assert ending(site.promote(text, "--remove-route", "fast")) == (0, "promoted", set())


def test_a_config_that_litellm_runs_gives_tiers_that_pass(site, sim, cli):
    small = sim(context=8192, api_key=KEY)
    rows = row("fast", small.url, "sim", api_key=KEY), row("bare", small.url, "sim", model="sim")
    site.start(config(*rows), small)
    assert (site.who_answers("fast"), site.who_answers("bare")) == (small.url, None)
    made = cli("init", "--from-router", LIVE, "--config", "new.toml")
    assert (made.exit, "names no provider" in made.out) == (0, True)
    small.settings.api_key = None
    assert cli("--all", "--config", "new.toml").exit == 0


def test_the_providers_are_those_that_litellm_knows():
    script = "import litellm; print(*(getattr(p, 'value', p) for p in litellm.provider_list))"
    command = [install.litellm().with_name("python"), "-c", script]
    listed = subprocess.check_output(command, env=os.environ | router.OFFLINE, text=True)
    assert set(listed.split()) <= PROVIDERS


def as_sglang(model):
    """Tell sglang-router the model's name, as an SGLang worker does."""

    async def describe(scope, body):
        if scope["path"].endswith(("server_info", "model_info")):
            return JSONResponse({"model_path": model, "served_model_name": model})
        return None

    return intercepting(describe)


@contextmanager
def sglang_router(serves, *flags):
    root = f"http://127.0.0.1:{(port := free_port())}"
    command = [install.sglang_router(), "-m", "sglang_router.launch_router", *flags]
    command += ["--host", "127.0.0.1", "--port", str(port), "--policy", "round_robin"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    # With --enable-igw it loads a tiktoken vocabulary. LiteLLM's copy saves the download.
    [cache] = install.litellm().parents[1].glob("lib/*/*/litellm/litellm_core_utils/tokenizers")
    offline = {"TIKTOKEN_RS_CACHE_DIR": str(cache)}
    with running(command, f"{root}/liveness", offline), httpx.Client(trust_env=False) as client:
        for serve in serves:
            client.post(f"{root}/workers", json={"url": serve.url.removesuffix("/v1")})
        give_up = time.monotonic() + 60
        while client.get(f"{root}/workers").json()["total"] < len(serves):
            assert time.monotonic() < give_up
            time.sleep(0.2)
        yield f"{root}/v1"


@pytest.mark.parametrize(
    ("other_model", "flags", "causes"),
    [("sim", [], []), ("big", ["--enable-igw"], []), ("big", [], ["model-not-found"])],
)
def test_a_worker_of_another_model_counts_if_it_gets_traffic(other_model, flags, causes, sim, cli):
    own = sim(through=as_sglang("sim"))
    other = sim(model=other_model, through=as_sglang(other_model))
    body = {"model": "sim", "messages": [{"role": "user", "content": "Say hello."}]}
    with sglang_router([own, other], *flags) as url:
        tier = 'route = "sim"\nreplicas_from = "router"\nchecks = ["smoke"]'
        write_config(own.url, tier, f'[router]\nbase_url = "{url}"')
        outcome = cli("--json")
        replies = [
            httpx.post(f"{url}/chat/completions", json=body, trust_env=False) for _ in "1234"
        ]
    assert (outcome.causes, outcome.exit == 0) == (causes, not causes)
    assert all(reply.is_success for reply in replies) == (not causes)


# This is the reload command: it makes the router's workers those that the config file lists.
SET_WORKERS = """
import sys, time, httpx
workers, wanted = sys.argv[1] + "/workers", set(open(sys.argv[2]).read().split()[1:])
def listed():
    return {worker["url"]: worker["id"] for worker in httpx.get(workers).json()["workers"]}
for url in wanted - set(listed()):
    httpx.post(workers, json={"url": url})
for url, worker_id in listed().items():
    if url not in wanted:
        httpx.delete(f"{workers}/{worker_id}")
while set(listed()) != wanted:
    time.sleep(0.2)
"""


def test_a_worker_that_a_reload_adds_is_gated(site, sim):
    own, added = sim(), sim("schema-ignored")
    LIVE.write_text(before := f"--worker-urls {own.url.removesuffix('/v1')}")
    candidate = f"{before} {added.url.removesuffix('/v1')}"
    with sglang_router([own]) as url:
        reload = [sys.executable, "-c", SET_WORKERS, url.removesuffix("/v1"), str(LIVE)]
        section = f'base_url = "{url}"\nconfig = "{LIVE}"\nreload = {json.dumps(reload)}'
        write_config(own.url, 'route = "sim"\nchecks = ["json"]', f"[router]\n{section}")
        assert ending(site.promote(candidate)) == (1, "rolled-back", {"gate-not-passed"})
        added.settings.faults = ()
        assert ending(site.promote(candidate)) == (0, "promoted", set())
