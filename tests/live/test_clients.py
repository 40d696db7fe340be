"""Real agents finish a task, match their profiles, and do what the check `agent` says."""

import re
from contextlib import ExitStack, contextmanager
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
    for fetch in (install.gguf, install.sglang, install.litellm, install.sglang_router):
        fetch()
    for program in ("llama-server", "ollama"):
        install.program(program)
    install.chat_template("trl/qwen3")
    assert run_isolated("-m", "pytest", "-v", "-rP", "-m", "deep", __file__) == 0


@isolated
@pytest.mark.parametrize("client", CLIENTS)
def test_a_profile_still_matches_its_client(client, tmp_path):
    def shape(profile):
        # Sizes and the values of headers depend on the machine and the date.
        text = as_stored(profile)
        for value in profile.headers.values():
            text = text.replace(f'"{value}"', '""')
        return re.sub(r"(?<=\w) \d+}}", "}}", text)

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
    granite = {
        "llama.cpp": lambda: servers.llama_server("-c", "32768"),
        "llama.cpp, no --jinja": lambda: servers.llama_server("--no-jinja"),
        "llama.cpp, 4k": lambda: servers.llama_server("-c", "4096"),
        "Ollama": lambda: servers.ollama(context=16384),
        "Ollama, 4k": servers.ollama,
        "SGLang, 16k": lambda: servers.sglang("--context-length", "16384"),
    }
    with ExitStack() as stack:
        if setup in granite:
            yield stack.enter_context(granite[setup]()), "granite", {}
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


# setup: the clients that work there, and those that do not
SETUPS = {
    "vLLM": (CLIENTS, []),
    "vLLM, no parser": ([], AGENTS),
    "LiteLLM": (AGENTS, []),
    "LiteLLM, no parser": ([], ["claude-code"]),
    "sglang-router": (["opencode"], ["claude-code", "codex"]),
    "sglang-router, no parser": ([], ["opencode"]),
    "llama.cpp": (["langchain"], []),
    "llama.cpp, no --jinja": ([], ["langchain"]),
    "llama.cpp, 4k": ([], AGENTS),
    "Ollama": (["langchain"], []),
    "SGLang, 16k": (["langchain"], ["claude-code", "opencode"]),
}


@isolated
@pytest.mark.parametrize("setup", SETUPS)
def test_the_verdict_agrees_with_the_real_client(setup, request, monkeypatch):
    working, failing = SETUPS[setup]
    seen = {}
    with serving(setup, request, monkeypatch) as (url, model, settings):
        for client in (*working, *failing):
            outcome, result = do_task(client, url, model), gate_for(client, url, model, **settings)
            print(f"{setup}: {result.detail} The real client: {outcome}")
            seen[client] = (outcome.ending == "finished", result.status)
    works, fails = (True, "pass"), (False, "fail")
    assert seen == dict.fromkeys(working, works) | dict.fromkeys(failing, fails)
