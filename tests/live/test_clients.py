"""Real agents finish a task, match their profiles, and do what the check `agent` says."""

import json
import re
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from preflight.agents.profiles import as_stored, load_profile

from . import install, litellm, servers
from .clients.isolation import install_clients, is_isolated, run_isolated
from .clients.programs import CLIENTS
from .clients.recording import recorded_profile
from .clients.task import do_task, gate_for
from .scripted.launcher import launcher
from .test_routers import sglang_router

pytestmark = [pytest.mark.live, pytest.mark.deep]
isolated = pytest.mark.skipif(not is_isolated(), reason="the first test runs it with no network")
AGENTS = list(install.AGENTS)


@pytest.mark.skipif(is_isolated(), reason="it starts the others")
def test_the_others_pass_in_a_namespace_with_only_loopback():
    install_clients()
    for fetch in (
        install.gguf,
        install.mute_model,
        install.sglang,
        install.litellm,
        install.sglang_router,
    ):
        fetch()
    for program in ("llama-server", "ollama"):
        install.program(program)
    install.chat_template("trl/qwen3")
    assert run_isolated("-m", "pytest", "-v", "-rP", "-m", "deep", __file__) == 0


@isolated
@pytest.mark.parametrize("client", CLIENTS)
def test_a_profile_still_matches_its_client(client, tmp_path):
    def shape(profile):
        # Sizes, and the versions in some headers, depend on the machine and the date.
        text = json.dumps(asdict(profile) | {"headers": sorted(profile.headers)}, sort_keys=True)
        return re.sub(r" \d+}}", "}}", text), profile.headers.get("anthropic-beta")

    def size(profile):
        return sum(map(int, re.findall(r"{{text (\d+)", as_stored(profile))))

    recorded, shipped = recorded_profile(client, tmp_path), load_profile(client)
    assert shape(recorded) == shape(shipped), "renew it with python -m tests.live.clients"
    assert size(recorded) == pytest.approx(size(shipped), rel=0.05)


@isolated
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_finishes_a_task_on_the_simulator(client, sim):
    outcome = do_task(client, sim(thinks=True).url, "sim")
    assert outcome.ending == "finished", outcome


@pytest.fixture(scope="module")
def scripted():
    with launcher() as started:
        yield started


@contextmanager
def serving(setup, request, monkeypatch):
    """Yield a setup's URL, its model's name, and the gate's settings for it."""
    mute = install.mute_model()
    gguf = mute / "Q8_0.gguf"
    engines = {
        "llama.cpp, Granite": servers.llama_server,
        "llama.cpp, mute": lambda: servers.llama_server("-m", gguf, "-c", "32768"),
        "llama.cpp, mute, 4k": lambda: servers.llama_server("-m", gguf, "-c", "4096"),
        "Ollama, mute": lambda: servers.ollama(context=32768, gguf=gguf),
        "Ollama, mute, 4k": lambda: servers.ollama(gguf=gguf),
        "SGLang, mute": lambda: servers.sglang("--max-total-tokens", "65536", model=mute),
        "SGLang, mute, no room": lambda: servers.sglang("--context-length", "8192", model=mute),
    }
    with ExitStack() as stack:
        if setup in engines:
            yield stack.enter_context(engines[setup]()), "granite", {}
            return
        parser = {"tools": None} if "no parser" in setup else {}
        url = stack.enter_context(request.getfixturevalue("scripted").serve("qwen3", **parser))
        settings = {}
        if setup.startswith("LiteLLM"):
            config = litellm.config(litellm.row("qwen3", url, "qwen3", model="hosted_vllm/qwen3"))
            url, _ = stack.enter_context(litellm.proxy(config, monkeypatch))
            settings = {"api_key_env": litellm.KEY_VARIABLE}
        elif setup.startswith("sglang-router"):
            url = stack.enter_context(sglang_router([SimpleNamespace(url=url)]))
        yield url, "qwen3", settings


SETUPS = {
    "vLLM": CLIENTS,
    "vLLM, no parser": AGENTS,
    "LiteLLM": AGENTS,
    "LiteLLM, no parser": ["claude-code"],
    "sglang-router": AGENTS,
    "sglang-router, no parser": ["opencode"],
    "llama.cpp, Granite": ["langchain"],
    "llama.cpp, mute": AGENTS,
    "llama.cpp, mute, 4k": AGENTS,
    "Ollama, mute": AGENTS,
    "Ollama, mute, 4k": AGENTS,
    "SGLang, mute": AGENTS,
    "SGLang, mute, no room": AGENTS,
}
# A client that gets no error and no result met a fault, or a model that makes no calls.
AGREES = {"finished": {"pass"}, "refused": {"fail"}, "unfinished": {"fail", "inconclusive"}}


@isolated
@pytest.mark.parametrize("setup", SETUPS)
def test_the_verdict_agrees_with_the_real_client(setup, request, monkeypatch):
    disagreements = []
    with serving(setup, request, monkeypatch) as (url, model, settings):
        for client in SETUPS[setup]:
            outcome, result = do_task(client, url, model), gate_for(client, url, model, **settings)
            print(row := f"{setup}: {result.detail} The real client: {outcome}")
            if result.status not in AGREES[outcome.ending]:
                disagreements.append(row)
            assert outcome.ending == "finished" or setup != "vLLM", row
            assert outcome.ending != "finished" or "no parser" not in setup, row
    assert disagreements == []
