"""Every command in a guide is run, against simulators."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from preflight_corpora import tool
from tests.conftest import ROOT
from tests.manual import address, follow

# The guide to Kubernetes needs a cluster, and says so.
GUIDES = sorted({page.name for page in (ROOT / "docs/guides").glob("*.md")} - {"kubernetes.md"})
# The serve on port 8000 has these faults. The one on port 8001 is always healthy.
FAULTS = {"known-faults.md": ["schema-ignored"], "symptoms.md": ["tool-markup-leak"]}
# These flags stand in for a real serve, for an operator at the terminal, or for more time.
FLAGS = {
    "verify": ["--allow-simulated"],
    "promote": ["--allow-simulated", "--yes"],
    "rollback": ["--yes"],
    "eval": ["--samples", "80"],
    # These take minutes or never end, and have tests of their own.
    **{name: ["--dry-run"] for name in ("watch", "soak", "--max-rate")},
}


@pytest.fixture
def readers_files(monkeypatch):
    monkeypatch.setenv("LITELLM_MASTER_KEY", "sk-of-the-router")
    Path("router.yaml").write_text("model_list: []\n")
    questions = (f"The code is {100_000 + n}. What is the code?" for n in range(80))
    rows = ({"messages": [{"role": "user", "content": text}]} for text in questions)
    Path("traffic.jsonl").write_text("\n".join(map(json.dumps, rows)))
    turn = {"role": "user", "content": "Find the order with order_id 452317. Use the tool."}
    leaked = {"role": "assistant", "content": '<tool_call>{"name": "find_order"}</tool_call>'}
    row = {
        "request": {"model": "my-model", "messages": [turn], "tools": [tool("find_order")]},
        "response": {"choices": [{"index": 0, "message": leaked, "finish_reason": "stop"}]},
    }
    Path("litellm.jsonl").write_text(f"{json.dumps(row)}\n" * 60)


@pytest.mark.slow
@pytest.mark.usefixtures("readers_files", "tolerates_lag")
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_works_as_it_is_written(guide, sim, cli, monkeypatch):
    def run(words, expected):
        program, *flags = words
        if program == "pytest":
            command = [sys.executable, "-m", *words, "test_serve.py"]
            done = subprocess.run(command, capture_output=True, text=True)
            assert (done.returncode, "1 passed" in done.stdout) == (expected, True), done.stdout
        else:
            outcome = cli(*flags, *(added for word in flags for added in FLAGS.get(word, ())))
            assert (program, outcome.exit) == ("preflight", expected), (words, outcome)

    settings = {"model": "my-model", "pool_tokens": 404_608}
    if guide == "sizing.md":
        settings["itl_ms"] = 5  # Sessions must last long enough to overlap.
    first, second = sim(*FAULTS.get(guide, ()), **settings), sim(**settings)
    monkeypatch.setenv("SLACK_WEBHOOK", first.url)
    replacements = {
        "localhost:8000": address(first.url),
        "localhost:8001": address(second.url),
        "localhost:4000": address(first.url),
        '"systemctl", "restart", "litellm"': '"true"',
    }
    assert follow(f"guides/{guide}", run, replacements)
