"""The gate on real vLLM, with large models' templates and parsers and a scripted model."""

import re

import pytest

from preflight.grade.families import FAMILIES as KNOWN_FAMILIES

from . import install
from .scripted.families import FAMILIES
from .scripted.launcher import launcher

pytestmark = pytest.mark.live

APIS = ("chat", "messages", "responses")
# A family, and the wrong parsers that it is started with.
WRONG = [
    ("qwen3", {"tools": "qwen3_coder"}),
    ("qwen3", {"tools": "glm47"}),
    ("qwen3.6", {"tools": "hermes"}),
    ("qwen3.6", {"reasoning": "gemma4"}),
    ("qwen3.6", {"reasoning": "deepseek_v3"}),
    ("qwen3-coder", {"reasoning": "qwen3"}),
    ("glm4.7", {"tools": "hermes"}),
    ("glm4.7", {"tools": "qwen3_coder"}),
    ("glm4.7", {"reasoning": None}),
    ("deepseek3.2", {"reasoning": "deepseek_r1"}),
    ("deepseek4", {"tools": "deepseek_v32"}),
    ("kimi-k2", {"tools": None}),
    ("kimi-k2", {"reasoning": None}),
    ("llama3.1", {"tools": "hermes"}),
]
# The faults of vLLM that docs/methods/families.md describes, by the codes that fail a run.
NONE, ROUNDED, RETYPED = "tool-choice-none-empty", "tool-value-changed", "tool-value-retyped"
# Under a forced call, Qwen's grammar allows only identifiers as argument names. The script has
# nothing else to write, so its request ends in an error.
ODD_KEYS = {"http-error", "error-inside-200"}
BESIDE_A_STOP = {"marker-fragment-leak", "think-tag-leak", "tool-call-lost"}
FAULTS = {
    "qwen3": {"tool-arguments-invalid"},
    "qwen3.6": {NONE, ROUNDED, RETYPED, "marker-fragment-leak", *ODD_KEYS},
    "qwen3-coder": {NONE, RETYPED, *ODD_KEYS},
    "glm4.7": {NONE, ROUNDED, RETYPED, "tool-call-lost", "marker-fragment-leak"},
    "deepseek3.2": {ROUNDED, "think-tag-leak"},
    "deepseek4": {NONE, ROUNDED},
    "kimi-k2": {NONE, ROUNDED, "marker-fragment-leak"},
    "gemma4": {
        NONE,
        ROUNDED,
        RETYPED,
        "tool-choice-ignored",
        "tool-finish-wrong",
        "output-lost",
        "marker-fragment-leak",
    },
    "gpt-oss": {
        NONE,
        "tool-choice-ignored",
        "tool-replay-rejected",
        "http-error",
        "error-inside-200",
    },
    "llama3.1": {"tool-arguments-empty", "empty-reply", "output-lost"},
}


@pytest.fixture(scope="module")
def scripted():
    with launcher() as started:
        yield started


@pytest.fixture
def gate_url(cli):
    return lambda url, *flags, seed=1: cli("--base-url", url, "--seed", seed, "--json", *flags)


def assert_names_its_parsers(outcome, name):
    family, fix = FAMILIES[name], outcome.json["causes"][0]["finding"]["fix"]
    named = dict(re.findall(r"--(tool-call|reasoning)-parser (\w+)", fix))
    assert outcome.exit == 1
    assert (named.get("tool-call"), named.get("reasoning")) == (
        family.tool_parser,
        family.reasoning_parser,
    ), fix


# It is one test, because each worker that got a part of it would import vLLM again.
def test_three_formats_pass_and_a_wrong_parser_is_named(scripted, gate_url):
    for name in ("qwen3.6", "glm4.7", "deepseek4"):
        with scripted.serve(name) as url:
            outcome = gate_url(url)
        assert (name, outcome.exit, outcome.codes) == (name, 0, set())
    with scripted.serve("gemma4", tools="pythonic") as url:
        assert_names_its_parsers(gate_url(url), "gemma4")


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_engine_has_every_parser_that_a_fix_can_name(engine):
    python, tools, reasoning = {
        "vllm": (install.vllm, "vllm/tool_parsers/__init__.py", "vllm/reasoning/__init__.py"),
        "sglang": (
            install.sglang,
            "sglang/srt/function_call/function_call_parser.py",
            "sglang/srt/parser/reasoning_parser.py",
        ),
    }[engine]
    packages = next(python().parent.parent.glob("lib/python*/site-packages"))
    for family in KNOWN_FAMILIES:
        parsers = family.parsers[engine]
        for name, registry in ((parsers.tools, tools), (parsers.reasoning, reasoning)):
            assert name is None or f'"{name}": ' in (packages / registry).read_text()


@pytest.mark.deep
@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_gate_has_no_false_alarm_on_ten_seeds(name, scripted, gate_url):
    with scripted.serve(name) as url:
        assert [gate_url(url, seed=seed).causes for seed in range(1, 11)] == [[]] * 10


@pytest.mark.deep
@pytest.mark.parametrize(("name", "parsers"), WRONG, ids=str)
def test_the_first_fix_names_the_right_parsers(name, parsers, scripted, gate_url):
    with scripted.serve(name, **parsers) as url:
        assert_names_its_parsers(gate_url(url), name)


@pytest.mark.deep
def test_kimis_own_template_leaks_a_later_thought_in_streams(scripted, gate_url):
    with scripted.serve("kimi-k2", stock=True) as url:
        assert gate_url(url).causes == ["think-tag-leak"]


@pytest.mark.deep
def test_the_fix_for_an_empty_reply_under_none_cures_it(scripted, gate_url):
    with scripted.serve("glm4.7", "--exclude-tools-when-tool-choice-none") as url:
        assert gate_url(url, "--checks", "tool-choice").exit == 0


@pytest.mark.deep
@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_check_finds_only_the_known_faults(name, step, scripted, gate_url):
    with scripted.serve(name, step=step) as url:
        outcomes = [gate_url(url, "--checks", "all", "--api", api) for api in APIS]
    causes = [cause["finding"] for outcome in outcomes for cause in outcome.json["causes"]]
    found = {cause["code"] for cause in causes if cause["severity"] == "error"}
    assert found
    # Where a step ends decides what a stop string does to a marker.
    assert found <= FAULTS[name] | (BESIDE_A_STOP if step > 1 else set())
