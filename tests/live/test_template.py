"""`template` on real engines: with Granite's own files, and with mistakes made by their flags."""

import json
import shutil
from pathlib import Path

import pytest

from . import install
from .servers import llama_server, sglang, vllm

pytestmark = pytest.mark.live

ENGINES = {start.__name__: start for start in (llama_server, vllm, sglang)}


def copy_of_granite(name, **changes):
    """Copy the files, but not the weights. Each keyword is a JSON file's stem, and its new keys."""
    shutil.copytree(install.granite(), name, ignore=shutil.ignore_patterns("*.safetensors", ".*"))
    for stem, keys in changes.items():
        path = Path(name, f"{stem}.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.fixture(autouse=True)
def files_for_the_flags(in_scratch_folder):
    own = (install.granite() / "chat_template.jinja").read_text()
    stale = own.replace(r"'\n<tool_response>\n'", "'<tool_response>'")
    assert stale != own
    Path("stale.jinja").write_text(stale)
    copy_of_granite("letters", tokenizer_config={"split_special_tokens": True})
    # Granite advises no sampling of its own.
    copy_of_granite("advised", generation_config={"temperature": 0.6})


@pytest.fixture
def compare(gate_real):
    def run(url, *flags, files=None):
        folder = files or install.granite()
        return gate_real(url, "--checks", "template", "--model-files", folder, *flags)

    return run


def override(setting):
    return ("llama_server", "--override-kv", f"tokenizer.ggml.{setting}")


# The engine and its flags; the cause; and words of the finding.
MISTAKES = {
    "llama-another-template": (
        ("llama_server", "--chat-template", "chatml"),
        "template-differs",
        "another model's format",
    ),
    "llama-stale-template": (
        ("llama_server", "--chat-template-file", "stale.jinja"),
        "template-differs",
        "with a tool result",
    ),
    "llama-eos": (override("add_eos_token=bool:true"), "eos-added", "after the prompt"),
    "llama-pre-tokenizer": (override("pre=str:qwen2"), "tokenization-differs", "tokenizer gives"),
    "vllm-stale-template": (
        ("vllm", "--chat-template", "stale.jinja"),
        "template-differs",
        "stale or edited",
    ),
    "vllm-split-controls": (
        ("vllm", "--tokenizer", "letters"),
        "control-token-split",
        "'<|start_of_role|>' is the one token",
    ),
    "sglang-another-template": (
        ("sglang", "--chat-template", "chatml"),
        "template-differs",
        "another model's format",
    ),
}
OTHER_SAMPLING = {
    "llama_server": ("--temp", "1"),
    "vllm": ("--enable-scale-out", "--generation-config", "vllm"),
    "sglang": ("--sampling-defaults", "openai"),
}


def test_llama_cpp_passes_until_it_adds_a_bos_token(compare):
    with llama_server() as url:
        healthy = compare(url)
    assert (healthy.exit, healthy.codes) == (0, set())
    assert healthy.result("template")["metrics"]["compared_by"] == "token ids"
    with llama_server(*override("add_bos_token=bool:true")[1:]) as url:
        outcome = compare(url)
    assert (outcome.exit, outcome.causes) == (1, ["bos-added"])
    assert "add_bos_token=bool:false" in outcome.json["causes"][0]["finding"]["fix"]


@pytest.mark.deep
@pytest.mark.parametrize("engine", OTHER_SAMPLING)
def test_granite_passes_and_other_sampling_warns(engine, compare):
    # Over Responses, llama.cpp refuses an earlier assistant turn.
    apis = "chat,messages" if engine == "llama_server" else "chat,messages,responses"
    with ENGINES[engine](*OTHER_SAMPLING[engine]) as url:
        healthy = compare(url, "--api", apis)
        advised = compare(url, files="advised")
    assert (healthy.exit, healthy.codes) == (0, set()), healthy.findings
    metrics = healthy.result("template")["metrics"]
    assert (metrics["prompts"], metrics["compared_by"]) == (10, "token ids")
    assert (advised.exit, advised.codes) == (0, {"sampling-defaults-differ"})
    assert advised.findings[0]["message"].endswith("temperature 1 for 0.6")


@pytest.mark.deep
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_an_engines_flags_is_named(mistake, compare):
    (engine, *flags), code, words = MISTAKES[mistake]
    with ENGINES[engine](*flags) as url:
        outcome = compare(url)
    # With its built-in chatml, SGLang also refuses every chat that has a tool result.
    refused = ["http-error"] if mistake == "sglang-another-template" else []
    assert (outcome.exit, outcome.causes) == (1, [*refused, code]), outcome.findings
    assert words in outcome.json["causes"][-1]["finding"]["message"]
