"""The gate on real servers: healthy, and misconfigured as operators misconfigure them."""

from functools import partial

import pytest

from .servers import llama_router, llama_server, ollama
from .variants import BARE_TEMPLATE

pytestmark = pytest.mark.live

TOOLS = ["--checks", "tools", "--tool-batch", "4"]
NEEDLE = ["--checks", "needle"]
MISCONFIGURED = {
    "ollama-default-window": (
        ollama,
        [*NEEDLE, "--needle-ctx", "5k"],
        "context-truncated",
    ),
    "window-split": (partial(llama_server, "-np", "20"), NEEDLE, "context-too-small"),
    "template-without-tools": (
        partial(llama_server, "--chat-template", BARE_TEMPLATE),
        TOOLS,
        "tools-not-in-prompt",
    ),
    "no-tool-parser": (partial(llama_server, "--skip-chat-parsing"), TOOLS, "tool-markup-leak"),
    "no-jinja": (partial(llama_server, "--no-jinja"), TOOLS, "tool-parser-missing"),
    "name-as-template": (
        partial(llama_server, "--chat-template", "llama3"),
        ["--checks", "smoke,json"],
        "template-broken",
    ),
    "rope-base-wrong": (
        partial(llama_server, "--rope-freq-base", "10000"),
        [*NEEDLE, "--needle-ctx", "4k"],
        "context-degrades",
    ),
}


ENGINES = pytest.mark.parametrize(
    ("start", "engine"), [(llama_server, "llama.cpp"), (ollama, "ollama")], ids=["llama", "ollama"]
)


@ENGINES
def test_a_small_tier_passes(start, engine, gate_real):
    with start() as url:
        outcome = gate_real(url, tier="small")
    assert (outcome.exit, outcome.causes, outcome.json["serve"]["engine"]) == (0, [], engine)


def test_llama_cpp_in_router_mode_tells_the_model_asked_for(gate_real, cli):
    with llama_router() as url:
        outcome = gate_real(
            url, "--checks", "smoke,needle", "--thinking-mode", "disabled", tier="small"
        )
        pool = cli("pool", "--base-url", url, "--model", "granite", "--json").json
    assert (outcome.exit, outcome.json["serve"]["context_limit"]) == (0, 2048)
    assert outcome.result("needle")["metrics"]["counted_by"] == "tokenize"
    assert (pool["pool_tokens"], pool["model_context"]) == (2048, 32768)


@pytest.mark.deep
@ENGINES
def test_a_healthy_serve_passes(start, engine, gate_real):
    with start() as url:
        outcome = gate_real(url)
    assert (outcome.exit, outcome.causes) == (0, [])
    assert outcome.json["serve"]["engine"] == engine
    assert outcome.result("tools")["metrics"]["right"] == 20
    assert outcome.result("needle")["metrics"]["proven_tokens"] >= 0.98 * (2048 - 96)


@pytest.mark.deep
@pytest.mark.parametrize("fault", MISCONFIGURED)
def test_a_misconfigured_serve_fails_with_its_cause(fault, gate_real):
    start, flags, code = MISCONFIGURED[fault]
    with start() as url:
        outcome = gate_real(url, *flags)
    assert (outcome.exit, outcome.causes[:1]) == (1, [code]), outcome.findings


@pytest.mark.deep
def test_scaled_rope_gives_garbage_and_a_fix_that_names_it(gate_real):
    with llama_server("--rope-scaling", "linear", "--rope-scale", "4") as url:
        outcome = gate_real(url, "--checks", "smoke,json")
    # Which garbage comes depends on the CPU's rounding.
    causes = [cause["finding"] for cause in outcome.json["causes"]]
    named = {each["code"] for each in causes if "--rope-scale" in each["fix"]}
    assert outcome.exit == 1
    assert named & {"repetition", "wrong-answer"}, causes
