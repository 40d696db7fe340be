"""The repository keeps to what its docs say of it."""

import ast
import inspect
import re
import shlex
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from typing import get_type_hints

import pytest

import preflight
from preflight import Reply, Serve, Sized, ToolCall, Vector
from preflight.config.file import load_config
from preflight.config.tier import Tier
from preflight.grade.expectation import Score
from preflight.prompts.plant import Needles, Plant
from preflight.wire.reply import Logprob
from preflight.wire.request import Request
from tests.cli.parsing import command_of
from tests.conftest import ROOT
from tests.generated import TABLES, field_docs, generated_files

LAYERS = [
    {"errors"},
    {"config", "evidence"},
    {"wire"},
    {"grade"},
    {"send"},
    {"prompts", "generate"},
    {"latency"},
    {"capacity"},
    {"gate"},
    {"routers", "gpus", "evals", "soak"},
    {"replicas", "audit", "agents"},
    {"promote", "nightly", "replay", "report"},
    {"notify"},
    {"watch"},
    {"api"},
]
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS]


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


def test_no_modules_import_each_other_in_a_cycle():
    sorter = TopologicalSorter()
    for path in (ROOT / "preflight").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        # `from . import sibling` names the package, and needs nothing that the package defines.
        own_package = ".".join(path.relative_to(ROOT).parts[:-1])
        used = {".".join(parts) for parts in imports_of(path)} - {own_package, "preflight"}
        sorter.add(name, *used)
    assert "preflight.send.sender" in list(sorter.static_order())


def test_the_command_line_does_its_work_through_the_api():
    called = set()
    for path in (ROOT / "preflight" / "cli").glob("*.py"):
        text = path.read_text()
        called |= set(re.findall(r"\bpreflight\.(?!toml|json)(\w+)", text))
        assert set(re.findall(r"from \.\.config.*", text)) <= {"from ..config import units"}, path
        assert set(re.findall(r"from \.\. import .*", text)) <= {"from .. import __version__"}
        assert "import preflight." not in text
    homes = {name: getattr(preflight, name).__module__ for name in preflight.__all__}
    functions = {name for name, home in homes.items() if home.startswith("preflight.api.")}
    assert called == {name for name in functions if name.islower()}


def test_the_public_names_are_documented():
    pages = "".join(page.read_text() for page in PAGES)
    assert [name for name in preflight.__all__ if not re.search(rf"\b{name}\b", pages)] == []


def test_the_types_of_results_are_public():
    functions = [getattr(preflight, name) for name in preflight.__all__ if name.startswith("run_")]
    returned = {get_type_hints(function)["return"] for function in functions}
    public = {getattr(preflight, name) for name in preflight.__all__}
    assert returned - public == {list[preflight.Run]}


def test_checks_use_only_the_public_api():
    for path in (ROOT / "checks").rglob("*.py"):
        assert not [parts for parts in imports_of(path) if parts[0] == "preflight" and parts[1:]]


def members_of(kind):
    """Return the names that our own classes give to an instance of `kind`."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("preflight.")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    source = "".join(map(inspect.getsource, ours))
    return names | set(re.findall(r"self\.(\w+)(?:: .*)? = ", source))


@pytest.mark.parametrize(
    "kind",
    [Serve, Reply, Request, ToolCall, Logprob, Plant, Needles, Sized, Score, Vector, Tier],
    ids=lambda kind: kind.__name__,
)
def test_checks_use_only_documented_names(kind):
    """Any attribute that is named like a member of `kind` counts as a use of that member."""
    paths = (ROOT / "checks").rglob("*.py")
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    # A check's own classes have private names too.
    foreign = [node for node in attributes if ast.unparse(node.value) != "self"]
    used = {node.attr for node in foreign} & members_of(kind)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if inspect.isfunction(method := getattr(kind, getattr(call.func, "attr", ""), None)):
            used |= {word.arg for word in call.keywords} & {*inspect.signature(method).parameters}
    pages = ["check-api.md", "config.md"] if kind is Tier else ["check-api.md"]
    text = "".join((ROOT / "docs/reference" / page).read_text() for page in pages)
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    assert used
    assert used - shown == set()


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


def test_every_config_key_has_a_docstring():
    bare = {
        key for model in TABLES.values() for key in model.model_fields - field_docs(model).keys()
    }
    assert bare == {"name", "tiers", "router", "tenants", "gpus", "rules"}


def test_the_index_and_the_site_list_every_page():
    index, site = (ROOT / "docs/index.md").read_text(), (ROOT / "mkdocs.yml").read_text()
    names = [str(page.relative_to(ROOT / "docs")) for page in DOCS if page.name != "index.md"]
    assert [name for name in names if f"({name})" not in index or name not in site] == []


def test_the_changelog_opens_with_this_version():
    [newest, *_] = re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())
    assert newest == preflight.__version__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_commands_configs_and_links_hold(page, tmp_path):
    text = page.read_text()
    for line in re.findall(r"(?m)^(?:\$ )?preflight (.*)", text.replace("\\\n", "")):
        words = shlex.split(re.split(r" \|\| | && | >> ", line)[0], comments=True)
        command_of(words)
    for block in re.findall(r"(?s)```toml[^\n]*\n(\[(?:tiers|defaults).*?)```", text):
        (tmp_path / "preflight.toml").write_text(block)
        assert load_config().tiers()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for path in re.findall(r"`((?:examples|tests|deploy)/[\w./-]*)`", text):
        assert (ROOT / path).exists(), path


def test_the_gate_runs_without_the_heavy_libraries(sim):
    command = [sys.executable, "-X", "importtime", "-m", "preflight", "--base-url", sim().url]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    imported = set(re.findall(r"(?m)^import time:.*\| +(\w+)$", log))
    assert "httpx" in imported
    assert imported.isdisjoint({"numpy", "openai", "jinja2", "tiktoken"})
