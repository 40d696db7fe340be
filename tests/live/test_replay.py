"""From a misconfigured vLLM to a bug report, and to a replay that passes once it is mended."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from .servers import VLLM_TOOLS, vllm

pytestmark = [pytest.mark.live, pytest.mark.deep]


def test_a_wrong_tool_parser_is_reported_and_then_seen_fixed(gate, cli):
    with vllm(tools=(*VLLM_TOOLS[:2], "granite")) as url:
        failed = gate(url, "tools", tier="tool_batch = 4\nshared_prefix_tokens = 1200")
        assert (failed.exit, failed.causes) == (1, ["tool-markup-leak"])
        run = Path("evidence/fast", failed.json["run_id"])
        assert cli("replay", run, "--bug-report", "bug.md").exit == 1
        report = Path("bug.md").read_text()
        curl = re.search(r"(?m)^curl .*", report)[0]
        said = subprocess.run(["sh", "-c", curl], capture_output=True, text=True, check=True).stdout
    message = json.loads(said)["choices"][0]["message"]
    # That parser strips the opening tag, and leaves the rest as text.
    assert "</tool_call>" in message["content"]
    assert not message.get("tool_calls")
    largest = max(file.stat().st_size for file in (run / "requests").glob("*-tools.json"))
    assert len(report.encode()) < 4096 < largest
    assert f"vllm {failed.json['serve']['version']}" in report

    with vllm() as url:
        mended = cli("replay", run, "--base-url", url, "--json")
    assert (mended.exit, {each["outcome"] for each in mended.json["failures"]}) == (0, {"fixed"})
