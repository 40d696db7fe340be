"""The repository keeps to what its docs say of it."""

import ast
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.util import resolve_name

import pytest

import preflight
from preflight.config.file import Sections, load_config
from preflight.config.latency import Latency
from preflight.config.tier import Tier
from preflight.gate.plugins import load_plugins
from tests.cli.parsing import command_of
from tests.conftest import ROOT
from tests.generated import generated_files

LAYERS = [
    {"errors"},
    {"config", "evidence"},
    {"wire"},
    {"prompts", "generate"},
    {"grade"},
    {"latency"},
    {"capacity"},
    {"gate"},
    {"routers", "gpus", "evals"},
    {"replicas"},
    {"promote", "nightly", "replay", "report"},
    {"api"},
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imports_of(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package).split(".")


def test_imports_point_down():
    allowed = {"sim": {"sim", "errors"}}
    for level, names in enumerate(LAYERS):
        below = set().union(*LAYERS[:level])
        allowed |= {name: below | {name} for name in names}
    allowed["evidence"].add("config")
    allowed["api"].add("sim")
    allowed["cli"] = {"cli", "api", "report", "evidence", "errors", "config"}
    for path in (ROOT / "preflight").glob("*/**/*.py"):
        used = {parts[1] for parts in imports_of(path) if parts[0] == "preflight" and parts[1:]}
        assert used <= allowed[path.relative_to(ROOT).parts[1]], path


def test_the_command_line_does_its_work_through_the_api():
    called = set()
    for path in (ROOT / "preflight" / "cli").glob("*.py"):
        text = path.read_text()
        called |= set(re.findall(r"\bpreflight\.(?!toml)(\w+)", text))
        assert set(re.findall(r"from \.\.config.*", text)) <= {"from ..config import units"}, path
        assert set(re.findall(r"from \.\. import .*", text)) <= {"from .. import __version__"}
        assert "import preflight." not in text
    homes = {name: getattr(preflight, name).__module__ for name in preflight.__all__}
    functions = {name for name, home in homes.items() if home.startswith("preflight.api.")}
    assert called == functions - {"Observer"}


def test_the_public_names():
    names = """Case Code Engine Observer Reply Run Serve Sized Tier ToolCall UsageError Vector
        bisect_length check explain_code list_checks list_codes list_faults list_waivers
        measure_drift measure_latency prove_route run_baseline run_bench run_canary run_capacity
        run_compare run_demo run_eval run_gate run_gates run_init run_ledger run_nightly run_pool
        run_promote run_replay run_report run_rollback run_verify shrink simulate"""
    assert preflight.__all__ == names.split()
    pages = "".join(page.read_text() for page in PAGES)
    assert [name for name in preflight.__all__ if not re.search(rf"\b{name}\b", pages)] == []


def test_checks_use_only_the_public_api():
    for path in (ROOT / "checks").rglob("*.py"):
        assert not [parts for parts in imports_of(path) if parts[0] == "preflight" and parts[1:]]


def test_only_the_wire_reads_an_apis_json():
    raw = re.compile(r"\.(request|usage|message_fields)(\[|\.get\()|\"choices\"")
    paths = [*(ROOT / "preflight").rglob("*.py"), *(ROOT / "checks").rglob("*.py")]
    readers = {"wire", "sim", "harnesses.py"}  # Inspect's logs have "choices" of their own.
    above = [path for path in paths if readers.isdisjoint(path.relative_to(ROOT).parts)]
    assert [path for path in above if raw.search(path.read_text())] == []


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = (path.parent.relative_to(ROOT) for path in (ROOT / "preflight").rglob("__init__.py"))
    assert {".".join(path.parts) for path in found} <= set(listed)


def test_generated_files_are_current():
    assert [path.name for path, text in generated_files() if path.read_text() != text] == []


def test_the_docs_name_every_key_and_check():
    config, checks = ((ROOT / "docs" / name).read_text() for name in ("config.md", "checks.md"))
    keys = {*Tier.model_fields, *Latency.model_fields, *Sections.model_fields} - {"name"}
    assert [key for key in keys if not re.search(rf"[`\[.]{key}\b", config)] == []
    assert [name for name in load_plugins().checks if f"| `{name}` |" not in checks] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_configs_and_links_hold(page, tmp_path):
    text = page.read_text()
    for line in re.findall(r"(?m)^(?:\$ )?preflight (.*)", text.replace("\\\n", "")):
        words = shlex.split(re.split(r" \|\| | && | >> ", line)[0], comments=True)
        command_of(words)
    for block in re.findall(r"(?s)```toml\n(\[(?:tiers|defaults).*?)```", text):
        (tmp_path / "preflight.toml").write_text(block)
        assert load_config().tiers()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_gate_runs_without_the_heavy_libraries(sim):
    command = [sys.executable, "-X", "importtime", "-m", "preflight", "--base-url", sim().url]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    imported = set(re.findall(r"(?m)^import time:.*\| +(\w+)$", log))
    assert "httpx" in imported
    assert imported.isdisjoint({"numpy", "openai", "jinja2", "tiktoken", "scipy"})
