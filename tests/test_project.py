"""The repository keeps to what its docs say of it."""

import ast
import re
import shlex
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.util import resolve_name

import pytest

from preflight.cli import COMMANDS, _Parser
from preflight.config.file import Sections, load_config
from preflight.config.latency import Latency
from preflight.config.tier import Tier
from preflight.gate.plugins import load_plugins
from tests.conftest import ROOT
from tests.generated import generated_files

LAYERS = [
    {"errors"},
    {"config", "evidence"},
    {"wire"},
    {"prompts"},
    {"latency"},
    {"capacity"},
    {"gate"},
    {"routers", "gpus"},
    {"promote", "nightly", "report"},
    {"cli"},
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
    allowed["cli"].add("sim")
    for path in (ROOT / "preflight").glob("*/**/*.py"):
        used = {parts[1] for parts in imports_of(path) if parts[0] == "preflight" and parts[1:]}
        assert used <= allowed[path.relative_to(ROOT).parts[1]], path


def test_checks_use_only_the_public_api():
    for path in (ROOT / "checks").glob("*.py"):
        assert not [parts for parts in imports_of(path) if parts[0] == "preflight" and parts[1:]]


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
        name = words.pop(0) if words[0] in COMMANDS else "run"
        import_module(f"preflight.cli.{name}").configure(parser := _Parser(allow_abbrev=False))
        parser.parse_args(words)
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
    assert imported.isdisjoint({"numpy", "openai", "jinja2", "tiktoken", "click"})
