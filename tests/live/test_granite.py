"""vLLM and SGLang with Granite: healthy, starved of CPU, and misconfigured."""

from functools import partial

import pytest

from tests.conftest import write_config

from .servers import VLLM_TOOLS, sglang, shared_core, vllm

pytestmark = pytest.mark.live

SMALL = "needle_ctx = 1200\nneedles = 1\ntool_batch = 4\nshared_prefix_tokens = 300\n"
ENGINES = pytest.mark.parametrize("start", [vllm, sglang])
# How it is started: the first cause, and words that its fix must have.
MISCONFIGURED = {
    "vllm-no-tools": (partial(vllm, tools=()), "tool-parser-missing", "--enable-auto-tool-choice"),
    "vllm-other-parser": (
        partial(vllm, tools=(*VLLM_TOOLS[:2], "granite")),
        "tool-markup-leak",
        "Change --tool-call-parser",
    ),
    "sglang-no-parser": (partial(sglang, tools=()), "tool-markup-leak", "Set --tool-call-parser"),
    "vllm-small-window": (
        partial(vllm, "--max-model-len", "1024"),
        "context-too-small",
        "Raise --max-model-len",
    ),
    "vllm-reasoning-parser": (
        partial(vllm, "--reasoning-parser", "qwen3"),
        "answer-in-reasoning",
        "Drop --reasoning-parser",
    ),
}


@pytest.mark.parametrize("start", [vllm, pytest.param(sglang, marks=pytest.mark.deep)])
def test_a_small_tier_passes_and_verifies(start, gate, cli):
    with start() as url:
        outcome = gate(url, tier=SMALL)
        verified, pool = cli("verify", "--json"), cli("pool", "--json").json
    assert (outcome.exit, outcome.codes, verified.exit) == (0, set(), 0)
    assert outcome.json["serve"]["engine"] == start.__name__
    assert pool["deepest_measured"] == outcome.result("needle")["metrics"]["proven_tokens"]
    assert pool["pool_tokens"] >= 16_384


@pytest.mark.deep
@ENGINES
def test_a_serve_on_half_a_core_is_not_failed_for_being_slow(start, cli):
    with shared_core() as pinned, start(under=pinned) as url:
        write_config(url, 'needle_ctx = "4k"\nneedles = 1')
        outcome = cli("--tier", "fast", "--seed", 1, "--json")
    assert (outcome.exit, outcome.codes) == (0, set())


@pytest.mark.deep
@pytest.mark.parametrize("fault", MISCONFIGURED)
def test_a_misconfigured_serve_fails_with_its_cause_and_fix(fault, gate):
    start, code, fix = MISCONFIGURED[fault]
    with start() as url:
        outcome = gate(url, tier=SMALL)
    assert (outcome.exit, outcome.causes) == (1, [code]), outcome.findings
    assert fix in outcome.json["causes"][0]["finding"]["fix"]


@pytest.mark.deep
def test_the_same_tool_checks_pass_over_every_conversational_api(gate):
    checks = "smoke,json,needle,tools,streaming-tools,tool-choice,tool-result"
    with vllm() as url:
        for api, more in {"chat": "limits", "responses": "limits,sdk", "messages": "sdk"}.items():
            outcome = gate(url, f"{checks},{more}", "--api", api, tier=SMALL)
            assert (outcome.exit, outcome.causes) == (0, []), outcome.findings
            assert {each["api"] for each in outcome.json["observations"]} == {api}
